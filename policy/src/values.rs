//! The values that options take, and their spelling.

use std::fmt;

/// How many consecutive layers make a group, of which only the first layer's input is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Group {
    /// This many layers.
    Layers(usize),
    /// The square root of the number of layers.
    Sqrt,
}

/// Which operators' results a region keeps instead of replaying them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Keep {
    /// Replay everything.
    #[default]
    None,
    /// Keep the products with a weight matrix (`mm`, `addmm`, and their grouped, scaled and quantised forms).
    Matmul,
    /// Keep attention kernels, convolutions, top-k and every second of those products.
    AlternateMatmul,
    /// Keep all that autograd saves, and replay nothing.
    All,
    /// Keep the results of these ATen operators, named without `aten::` or an overload.
    Operators(Vec<String>),
}

/// Where a region puts what it holds until backward.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Offload {
    /// It stays on its device.
    #[default]
    None,
    /// Pinned host memory.
    Host,
    /// A file on disk.
    Disk,
}

/// A bound on the bytes held between forward and backward.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Budget {
    /// This many bytes.
    Bytes(u64),
    /// This percentage of what the plain run would save.
    Percent(f64),
}

/// A bound on the memory that training takes.
///
/// If a step cannot fit an accelerator under `Auto` or `Total`, the runtime moves activations to the
/// host, and warns once. Set [`Offload::None`] to forbid that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Peak {
    /// Forward and backward add at most this many bytes to the memory in use. It is written `"6GiB"`.
    Bytes(u64),
    /// The step fits into all that the device can give the process. It is written `"auto"`.
    Auto,
    /// As `Auto`, on a device of this many bytes. On the CPU it bounds the process's resident size. It
    /// is written `"20GiB total"`.
    Total(u64),
}

/// No model's step fits in less than this, so a smaller number with no unit was not meant as bytes.
const LEAST_BARE_BYTES: f64 = (1 << 20) as f64;

/// Whether a size is a bare number that is too small to be meant as bytes.
#[doc(hidden)]
pub fn lacks_unit(size: &str) -> bool {
    let is_small = |number: f64| number > 0.0 && number < LEAST_BARE_BYTES;
    size.parse().is_ok_and(is_small)
}

/// The bytes of a size such as `6GiB`, unless that is zero.
#[doc(hidden)]
pub fn parse_size(text: &str) -> Option<u64> {
    let bytes = text.parse::<bytesize::ByteSize>().ok()?.as_u64();
    // The parser saturates where the size overflows.
    (bytes > 0 && bytes < u64::MAX).then_some(bytes)
}

fn write_size(bytes: u64, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    let exact = |(shift, _): &(u32, &str)| bytes.trailing_zeros() >= *shift;
    let (shift, unit) = units.into_iter().find(exact).unwrap_or((0, "B"));
    write!(f, "{}{unit}", bytes >> shift)
}

pub(crate) fn parse_count(text: &str) -> Option<usize> {
    text.parse().ok().filter(|count| *count > 0)
}

impl Group {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        if text.eq_ignore_ascii_case("sqrt") {
            return Some(Self::Sqrt);
        }
        parse_count(text).map(Self::Layers)
    }
}

impl Keep {
    const PRESETS: [Self; 4] = [Self::None, Self::Matmul, Self::AlternateMatmul, Self::All];

    /// The names of the values that are not a list of operators.
    #[doc(hidden)]
    pub const PRESET_NAMES: [&str; 4] = ["none", "matmul", "alternate_matmul", "all"];

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let is_named = |name: &&str| name.eq_ignore_ascii_case(text);
        if let Some(preset) = Self::PRESET_NAMES.iter().position(is_named) {
            return Some(Self::PRESETS[preset].clone());
        }
        let names: Option<Vec<_>> = text.split(',').map(operator_name).collect();
        names.map(Self::Operators)
    }

    pub(crate) fn is_well_formed(&self) -> bool {
        let Self::Operators(names) = self else {
            return true;
        };
        !names.is_empty() && names.iter().all(|name| operator_name(name).is_some())
    }
}

/// Takes `mm`, `aten::mm` and PyTorch's `torch.ops.aten.mm.default` alike. Any other namespace stays.
fn operator_name(text: &str) -> Option<String> {
    let mut text = text.trim().to_owned();
    // ATen's kernels have no capitals in their names, but those of another namespace may.
    let namespace = text.split_once("::").map(|(namespace, _)| namespace);
    if namespace.is_none_or(|namespace| namespace.eq_ignore_ascii_case("aten")) {
        text.make_ascii_lowercase();
    }
    let prefixes = ["torch.ops.aten.", "aten::", "aten."];
    let name = prefixes.iter().find_map(|prefix| text.strip_prefix(prefix));
    let name = name.unwrap_or(&text);
    let name = name.strip_suffix(".default").unwrap_or(name);
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let is_name = |part: &str| !part.is_empty() && part.chars().all(is_word);
    name.splitn(2, "::").all(is_name).then(|| name.to_owned())
}

impl Offload {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        [Self::None, Self::Host, Self::Disk]
            .into_iter()
            .find(|place| place.to_string().eq_ignore_ascii_case(text))
    }
}

impl Budget {
    /// The bytes that it allows, where the plain run saves `saved_bytes`.
    pub fn limit(self, saved_bytes: usize) -> usize {
        match self {
            Self::Bytes(bytes) => usize::try_from(bytes).unwrap_or(usize::MAX),
            Self::Percent(percent) => (saved_bytes as f64 * percent / 100.0) as usize,
        }
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let budget = match text.strip_suffix('%') {
            Some(number) => Self::Percent(number.trim().parse().ok()?),
            None => Self::Bytes(parse_size(text)?),
        };
        budget.is_in_range().then_some(budget)
    }

    pub(crate) fn is_in_range(self) -> bool {
        match self {
            Self::Bytes(bytes) => bytes > 0,
            Self::Percent(percent) => percent > 0.0 && percent <= 100.0,
        }
    }
}

impl Peak {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        if text.eq_ignore_ascii_case("auto") {
            return Some(Self::Auto);
        }
        match without_total(text) {
            Some(size) => parse_size(size).map(Self::Total),
            None => parse_size(text).map(Self::Bytes),
        }
    }
}

/// The size in a text such as `20GiB total`.
pub(crate) fn without_total(text: &str) -> Option<&str> {
    let (size, word) = text.split_at_checked(text.len().checked_sub("total".len())?)?;
    word.eq_ignore_ascii_case("total").then(|| size.trim_end())
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Layers(count) => count.fmt(f),
            Self::Sqrt => f.write_str("sqrt"),
        }
    }
}

impl fmt::Display for Keep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Self::Operators(names) = self {
            return f.write_str(&names.join(", "));
        }
        let mut presets = Self::PRESETS.iter().zip(Self::PRESET_NAMES);
        let preset = presets.find(|(preset, _)| *preset == self);
        f.write_str(preset.map_or("", |(_, name)| name))
    }
}

impl fmt::Display for Offload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "none",
            Self::Host => "host",
            Self::Disk => "disk",
        })
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Percent(percent) => write!(f, "{percent}%"),
            Self::Bytes(bytes) => write_size(bytes, f),
        }
    }
}

impl fmt::Display for Peak {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Auto => f.write_str("auto"),
            Self::Total(bytes) => {
                write_size(bytes, f)?;
                f.write_str(" total")
            }
            Self::Bytes(bytes) => write_size(bytes, f),
        }
    }
}
