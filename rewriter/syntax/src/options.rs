//! The options of the attribute, of a mark and of the rewriter's flags.
//!
//! There are two groups. The *policy*, such as `every`, goes into the generated code, and the
//! runtime follows it. The *selection*, such as `modules`, tells the finder which code to wrap.

use std::fmt;

use proc_macro2::Span;
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Attribute, Error, Meta, Token};
use tch_checkpoint_policy::{Policy, PolicyError, PolicyOption, closest};

use crate::entry::{Entry, check_distinct, literal_text};
use crate::names::parse_names;

/// The options that choose code. Unlike the policy, they cannot be changed at run time.
pub(crate) const SELECTION: [&str; 8] = [
    "impl",
    "modules",
    "tile_modules",
    "loops",
    "whole",
    "loss_only",
    "steps",
    "skip",
];

/// How backward gets the activations back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    /// It replays the recorded operators.
    NonReentrant,
    /// It runs the layer's Rust code again.
    Reentrant,
}

impl Scheme {
    fn name(self) -> &'static str {
        match self {
            Self::NonReentrant => "non_reentrant",
            Self::Reentrant => "reentrant",
        }
    }

    fn parse(text: &str) -> Result<Self, String> {
        for scheme in [Self::NonReentrant, Self::Reentrant] {
            if scheme.name().eq_ignore_ascii_case(text.trim()) {
                return Ok(scheme);
            }
        }
        Err(format!(
            r#"`impl` cannot be `{text}`; write "non_reentrant" or "reentrant""#
        ))
    }
}

/// What to wrap, and under which policy.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    /// The policy that the sites get.
    pub policy: Policy,
    /// How the user wrote some of the policy's values. Generated code repeats that spelling.
    pub spellings: Vec<(PolicyOption, String)>,
    /// The value of `impl`.
    pub scheme: Option<Scheme>,
    /// The fields whose calls are wrapped instead of the loops.
    pub modules: Vec<String>,
    /// The fields whose calls run in tiles, beside whatever else is wrapped.
    pub tile_modules: Vec<String>,
    /// Wrap the loops even though `modules` is set.
    pub loops: bool,
    /// Make each forward method one region.
    pub whole: bool,
    /// Wrap the losses, and nothing else.
    pub loss_only: bool,
    /// Make one region of this many rounds of a marked loop.
    pub steps: Option<usize>,
    /// Wrap nothing.
    pub skip: bool,
}

/// Why options were refused.
#[derive(Debug)]
pub struct Refusal {
    /// The option at fault.
    option: String,
    /// What is wrong, and what to write instead.
    pub message: String,
}

impl Refusal {
    fn new(option: &str, message: impl Into<String>) -> Self {
        Self {
            option: option.to_owned(),
            message: message.into(),
        }
    }

    fn conflict(option: &str, other: &str, reason: &str) -> Self {
        Self::new(
            option,
            format!("`{option}` conflicts with `{other}`: {reason}"),
        )
    }
}

impl Options {
    /// Sets the option `name` from the text of its value. A flag such as `whole` has no value.
    pub fn set(&mut self, name: &str, value: Option<&str>) -> Result<(), String> {
        let flag = || match value {
            None => Ok(true),
            Some(_) => Err(format!("`{name}` takes no value; write `{name}` alone")),
        };
        let text = || value.ok_or_else(|| format!("`{name}` needs a value; write `{name} = ...`"));
        match name {
            "loops" => self.loops = flag()?,
            "whole" => self.whole = flag()?,
            "loss_only" => self.loss_only = flag()?,
            "skip" => self.skip = flag()?,
            "impl" => self.scheme = Some(Scheme::parse(text()?)?),
            "tile_modules" => self.tile_modules = parse_names(name, text()?)?,
            "steps" => self.steps = Some(parse_steps(text()?)?),
            "modules" => self.modules = parse_names(name, text()?)?,
            _ => {
                let option = PolicyOption::named(name).ok_or_else(|| unknown_option(name))?;
                // A switch that is written alone is turned on.
                let text = if value.is_none() && option.is_switch() {
                    "true"
                } else {
                    text()?
                };
                let outcome = self.policy.set(option, text);
                outcome.map_err(|error| error.to_string())?;
            }
        }
        Ok(())
    }

    /// Refuses options that contradict each other.
    pub fn check(&self) -> Result<(), Refusal> {
        if let Err(error) = self.policy.check() {
            let option = match &error {
                PolicyError::Conflict { options, .. } => options[0],
                _ => "",
            };
            return Err(Refusal::new(option, error.to_string()));
        }
        if self.skip && self.entries().len() > 1 {
            let message = "`skip` takes no other option; write it alone";
            return Err(Refusal::new("skip", message));
        }
        if self.loss_only && self.entries().len() > 1 {
            let message = "`loss_only` takes no other option, since none applies to a loss; \
                           write it alone";
            return Err(Refusal::new("loss_only", message));
        }
        if self.whole && (self.loops || !self.modules.is_empty()) {
            let other = if self.loops { "loops" } else { "modules" };
            let reason = "a whole method has no sites inside it; remove one of them";
            return Err(Refusal::conflict("whole", other, reason));
        }
        if self.is_reentrant() {
            self.check_reentrant()?;
        }
        Ok(())
    }

    /// Refuses the options that the reentrant scheme cannot follow.
    fn check_reentrant(&self) -> Result<(), Refusal> {
        const REENTRANT: &str = r#"impl = "reentrant""#;
        if self.steps.is_some() {
            let reason = "that scheme runs one call again, and not a round; remove one of them";
            return Err(Refusal::conflict("steps", REENTRANT, reason));
        }
        if !self.tile_modules.is_empty() {
            let reason = "tiles are regions of the other scheme; remove one of them";
            return Err(Refusal::conflict("tile_modules", REENTRANT, reason));
        }
        for (option, _) in self.policy.entries() {
            if option.needs_a_tape() {
                let reason = "that scheme runs the whole layer again and records no operators to \
                              choose from; remove one of them";
                return Err(Refusal::conflict(option.name(), REENTRANT, reason));
            }
        }
        Ok(())
    }

    /// The options of a `#[checkpoint]` or `#[checkpoint(...)]`.
    pub(crate) fn of_attribute(attribute: &Attribute) -> syn::Result<Self> {
        match attribute.meta {
            Meta::Path(_) => Ok(Self::default()),
            _ => attribute.parse_args(),
        }
    }

    /// Reads and checks options, with each error at the entry that caused it.
    pub(crate) fn from_entries(entries: &[&Entry]) -> syn::Result<Self> {
        let mut options = Self::default();
        for Entry { name, value } in entries {
            let option = name.to_string();
            if !is_option(&option) {
                return Err(Error::new(name.span(), unknown_option(&option)));
            }
            let text = value.as_ref().map(literal_text).transpose()?;
            let span = value.as_ref().map_or(name.span(), Spanned::span);
            let outcome = options.set(&option, text.as_deref());
            outcome.map_err(|message| Error::new(span, message))?;
        }
        if let Err(refusal) = options.check() {
            let culprit = entries.iter().find(|entry| entry.name == refusal.option);
            let span = culprit.map_or(Span::call_site(), |entry| entry.name.span());
            return Err(Error::new(span, refusal.message));
        }
        Ok(options)
    }

    /// Whether the layer's Rust code runs again in backward.
    pub(crate) fn is_reentrant(&self) -> bool {
        self.scheme == Some(Scheme::Reentrant)
    }

    /// Whether these say which code to wrap, instead of leaving that to the default.
    pub(crate) fn chooses_code(&self) -> bool {
        self.whole || self.loops || self.loss_only || self.skip || !self.modules.is_empty()
    }

    /// Whether these say how to checkpoint, by a policy option or by the reentrant scheme.
    pub(crate) fn sets_policy(&self) -> bool {
        self.policy != Policy::default() || self.is_reentrant()
    }

    /// Whether loops are sites. `modules` replaces them, unless `loops` asks for both.
    pub(crate) fn wraps_loops(&self) -> bool {
        self.loops || self.modules.is_empty()
    }

    /// Whether a forward method is one region where there is nothing else to wrap.
    pub(crate) fn falls_back_to_whole(&self) -> bool {
        // With `loops` beside `tile_modules`, a function without a loop gets its tiles alone.
        let wants_only_tiles_and_loops = self.loops && !self.tile_modules.is_empty();
        !self.loss_only && self.modules.is_empty() && !wants_only_tiles_and_loops
    }

    /// The patterns in `modules` and `tile_modules`. Each has to match a field that is called.
    pub fn field_names(&self) -> impl Iterator<Item = &String> {
        self.modules.iter().chain(&self.tile_modules)
    }

    /// The same policy, scheme and tiles, but with `whole` as the selection.
    pub(crate) fn as_whole(&self) -> Self {
        Self {
            policy: self.policy.clone(),
            spellings: self.spellings.clone(),
            scheme: self.scheme,
            tile_modules: self.tile_modules.clone(),
            whole: true,
            ..Self::default()
        }
    }

    /// A copy without `every`, `first` and `group`. They choose among a site's layers, and a lone
    /// call has only one.
    pub(crate) fn without_counting(&self) -> Self {
        let mut options = self.clone();
        options.policy.every = None;
        options.policy.first = None;
        options.policy.group = None;
        options
    }

    /// Whether the policy chooses among layers, so that their turns must be counted.
    pub fn counts_layers(&self) -> bool {
        *self != self.without_counting()
    }

    /// Merges an item's options with the `inner` ones of a method or a statement inside it.
    ///
    /// The policy is overridden option by option. The selection is replaced as a whole, since a
    /// mix such as an outer `whole` and an inner `modules` would conflict. Errors point to `at`.
    pub(crate) fn overridden_by(&self, inner: &Self, at: Span) -> syn::Result<Self> {
        // `loss_only` takes no other option, so there is nothing to merge.
        if inner.loss_only || self.loss_only {
            return Ok(inner.clone());
        }
        let selection = if inner.chooses_code() { inner } else { self };
        let tiling = if inner.tile_modules.is_empty() {
            self
        } else {
            inner
        };
        let merged = Self {
            tile_modules: tiling.tile_modules.clone(),
            policy: self.policy.overridden_by(&inner.policy),
            scheme: inner.scheme.or(self.scheme),
            steps: inner.steps,
            ..selection.clone()
        };
        // A `skip` may inherit a policy, which `check` would refuse if it were written beside it.
        if !merged.skip {
            let outcome = merged.check();
            outcome.map_err(|refusal| Error::new(at, refusal.message))?;
        }
        Ok(merged)
    }

    /// The user's spelling of the value `text`. A spelling that means another value is ignored,
    /// since a mark may have overridden the option.
    fn spelling_of(&self, option: PolicyOption, text: String) -> String {
        let parse = |text: &str| Policy::parse([(option.name(), text)]);
        for (spelled_option, spelling) in &self.spellings {
            if *spelled_option == option && parse(spelling) == parse(&text) {
                return spelling.clone();
            }
        }
        text
    }

    /// The name of each option that is set, with its value as Rust source. A flag has no value.
    fn entries(&self) -> Vec<(&'static str, Option<String>)> {
        let mut entries = Vec::new();
        for (option, text) in self.policy.entries() {
            let text = self.spelling_of(option, text);
            // A switch's `true` or `false` is a literal already.
            let value = if option.is_switch() {
                text
            } else {
                literal(&text)
            };
            entries.push((option.name(), Some(value)));
        }
        if let Some(scheme) = self.scheme {
            entries.push(("impl", Some(literal(scheme.name()))));
        }
        if !self.modules.is_empty() {
            entries.push(("modules", Some(literal(&self.modules.join(", ")))));
        }
        if !self.tile_modules.is_empty() {
            entries.push(("tile_modules", Some(literal(&self.tile_modules.join(", ")))));
        }
        if let Some(steps) = self.steps {
            entries.push(("steps", Some(literal(&steps.to_string()))));
        }
        let flags = [
            ("loops", self.loops),
            ("whole", self.whole),
            ("loss_only", self.loss_only),
            ("skip", self.skip),
        ];
        for (name, is_set) in flags {
            if is_set {
                entries.push((name, None));
            }
        }
        entries
    }
}

impl Parse for Options {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        let entries = Vec::from_iter(Punctuated::<Entry, Token![,]>::parse_terminated(input)?);
        check_distinct(&entries)?;
        Self::from_entries(&Vec::from_iter(&entries))
    }
}

/// Writes the options as the attribute takes them.
impl fmt::Display for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut entries = Vec::new();
        for (name, value) in self.entries() {
            match value {
                Some(value) => entries.push(format!("{name} = {value}")),
                None => entries.push(name.to_owned()),
            }
        }
        f.write_str(&entries.join(", "))
    }
}

fn parse_steps(text: &str) -> Result<usize, String> {
    match text.parse() {
        Ok(steps) if steps > 0 => Ok(steps),
        _ => Err(format!(
            "`steps` cannot be `{text}`; write a whole number from 1 up"
        )),
    }
}

pub(crate) fn is_option(name: &str) -> bool {
    PolicyOption::named(name).is_some() || SELECTION.contains(&name)
}

/// The error message for an option that does not exist.
fn unknown_option(name: &str) -> String {
    // Users of PyTorch will try these two, so each has its own advice.
    if name == "preserve_rng_state" {
        return PolicyError::UnknownOption(name.to_owned()).to_string();
    }
    if name == "use_reentrant" {
        let advice = r#"write `impl = "reentrant"` or `impl = "non_reentrant"`"#;
        return format!("unknown option `use_reentrant`; {advice}");
    }
    let mut names = PolicyOption::ALL.map(PolicyOption::name).to_vec();
    names.extend(SELECTION);
    if let Some(near) = closest(name, names.iter().copied()) {
        return format!("unknown option `{name}`; did you mean `{near}`?");
    }
    let names = names.join("`, `");
    format!("unknown option `{name}`; the options are `{names}`")
}

/// Writes `text` as a Rust literal: a whole number as it is, and anything else as a string.
fn literal(text: &str) -> String {
    match text.parse::<u32>() {
        Ok(number) => number.to_string(),
        Err(_) => format!("{text:?}"),
    }
}
