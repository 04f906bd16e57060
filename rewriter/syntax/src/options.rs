//! The options of the attribute and of the rewriter: a policy, and a selection of code.

use std::fmt;

use proc_macro2::Span;
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Attribute, Error, Meta, Token};
use tch_checkpoint_policy::{Policy, PolicyError, PolicyOption, closest};

use crate::entry::{Entry, check_distinct, literal_text};
use crate::names::parse_names;

/// The options that choose code, which a run cannot change.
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
        let mut schemes = [Self::NonReentrant, Self::Reentrant].into_iter();
        let refusal =
            || format!(r#"`impl` cannot be `{text}`; write "non_reentrant" or "reentrant""#);
        let is_named = |one: &Self| one.name().eq_ignore_ascii_case(text.trim());
        schemes.find(is_named).ok_or_else(refusal)
    }
}

/// What to wrap, and under which policy.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    /// The policy that the sites get.
    pub policy: Policy,
    /// How the user wrote some of the policy's values, which is how they are written out.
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

impl Options {
    /// Sets one option from its value as text; a flag has none.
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
                let is_alone = value.is_none() && option.is_switch();
                let outcome = (self.policy).set(option, if is_alone { "true" } else { text()? });
                outcome.map_err(|error| error.to_string())?;
            }
        }
        Ok(())
    }

    /// Refuses options that contradict each other.
    pub fn check(&self) -> Result<(), Refusal> {
        let refuse = |option: &str, message| {
            let option = option.to_owned();
            Err(Refusal { option, message })
        };
        let conflict = |one: &str, other: &str, reason: &str| {
            refuse(one, format!("`{one}` conflicts with `{other}`: {reason}"))
        };
        match self.policy.check() {
            Err(error @ PolicyError::Conflict { options, .. }) => {
                return refuse(options[0], error.to_string());
            }
            Err(error) => return refuse("", error.to_string()),
            Ok(()) => {}
        }
        if self.skip && self.entries().len() > 1 {
            let message = "`skip` takes no other option; write it alone";
            return refuse("skip", message.to_owned());
        }
        if self.loss_only && self.entries().len() > 1 {
            let message = "`loss_only` takes no other option, since none applies to a loss; \
                           write it alone";
            return refuse("loss_only", message.to_owned());
        }
        if self.whole && (self.loops || !self.modules.is_empty()) {
            let other = if self.loops { "loops" } else { "modules" };
            let reason = "a whole method has no sites inside it; remove one of them";
            return conflict("whole", other, reason);
        }
        if self.steps.is_some() && self.is_reentrant() {
            let reason = "that scheme runs one call again, and not a round; remove one of them";
            return conflict("steps", r#"impl = "reentrant""#, reason);
        }
        if !self.tile_modules.is_empty() && self.is_reentrant() {
            let reason = "tiles are regions of the other scheme; remove one of them";
            return conflict("tile_modules", r#"impl = "reentrant""#, reason);
        }
        let mut set = self.policy.entries().map(|(option, _)| option);
        match set.find(|option| option.needs_a_tape()) {
            Some(option) if self.is_reentrant() => conflict(
                option.name(),
                r#"impl = "reentrant""#,
                "that scheme runs the whole layer again and records no operators to choose \
                 from; remove one of them",
            ),
            _ => Ok(()),
        }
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
        options.check().map_err(|refusal| {
            let culprit = entries.iter().find(|entry| entry.name == refusal.option);
            let span = culprit.map_or(Span::call_site(), |entry| entry.name.span());
            Error::new(span, refusal.message)
        })?;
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

    pub(crate) fn sets_policy(&self) -> bool {
        self.policy != Policy::default() || self.is_reentrant()
    }

    pub(crate) fn wraps_loops(&self) -> bool {
        self.loops || self.modules.is_empty()
    }

    /// Whether a forward method is one region where there is nothing else to wrap.
    pub(crate) fn falls_back_to_whole(&self) -> bool {
        !self.loss_only && self.modules.is_empty() && (self.tile_modules.is_empty() || !self.loops)
    }

    /// The names that must each fit a called field.
    pub fn field_names(&self) -> impl Iterator<Item = &String> {
        self.modules.iter().chain(&self.tile_modules)
    }

    /// The same policy and scheme, for whole methods.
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

    /// These without the options that choose among layers, which a lone call has no use for.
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

    /// These options under those of a method or a statement inside the item.
    pub(crate) fn overridden_by(&self, inner: &Self, at: Span) -> syn::Result<Self> {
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
        if !merged.skip {
            let outcome = merged.check();
            outcome.map_err(|refusal| Error::new(at, refusal.message))?;
        }
        Ok(merged)
    }

    /// The user's spelling of the value `text`, unless a mark has replaced that value.
    fn spelled(&self, option: PolicyOption, text: String) -> String {
        let read = |text: &str| Policy::parse([(option.name(), text)]);
        let mut spellings = self.spellings.iter();
        let given = spellings.find(|(of, given)| *of == option && read(given) == read(&text));
        given.map_or(text, |(_, given)| given.clone())
    }

    /// The options that are set, each with its value as Rust source; a flag has none.
    pub(crate) fn entries(&self) -> Vec<(&'static str, Option<String>)> {
        let spell = |(option, text)| (PolicyOption::name(option), self.spelled(option, text));
        let mut entries = Vec::from_iter(self.policy.entries().map(spell));
        if let Some(scheme) = self.scheme {
            entries.push(("impl", scheme.name().to_owned()));
        }
        if !self.modules.is_empty() {
            entries.push(("modules", self.modules.join(", ")));
        }
        if !self.tile_modules.is_empty() {
            entries.push(("tile_modules", self.tile_modules.join(", ")));
        }
        if let Some(steps) = self.steps {
            entries.push(("steps", steps.to_string()));
        }
        let valued = entries.into_iter().map(|(name, text)| {
            let is_switch = PolicyOption::named(name).is_some_and(PolicyOption::is_switch);
            (name, Some(if is_switch { text } else { literal(&text) }))
        });
        let flags = [
            ("loops", self.loops),
            ("whole", self.whole),
            ("loss_only", self.loss_only),
            ("skip", self.skip),
        ];
        let flags = flags.into_iter().filter(|(_, set)| *set);
        valued.chain(flags.map(|(name, _)| (name, None))).collect()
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
        let spell = |(name, value): (&str, Option<String>)| match value {
            Some(value) => format!("{name} = {value}"),
            None => name.to_owned(),
        };
        let entries: Vec<_> = self.entries().into_iter().map(spell).collect();
        f.write_str(&entries.join(", "))
    }
}

fn parse_steps(text: &str) -> Result<usize, String> {
    let steps = text.parse().ok().filter(|steps| *steps > 0);
    steps.ok_or_else(|| format!("`steps` cannot be `{text}`; write a whole number from 1 up"))
}

pub(crate) fn is_option(name: &str) -> bool {
    PolicyOption::named(name).is_some() || SELECTION.contains(&name)
}

fn unknown_option(name: &str) -> String {
    let names = || {
        PolicyOption::ALL
            .map(PolicyOption::name)
            .into_iter()
            .chain(SELECTION)
    };
    match (name, closest(name, names())) {
        ("preserve_rng_state", _) => PolicyError::UnknownOption(name.to_owned()).to_string(),
        ("use_reentrant", _) => {
            r#"unknown option `use_reentrant`; write `impl = "reentrant"` or `impl = "non_reentrant"`"#
                .to_owned()
        }
        (_, Some(near)) => format!("unknown option `{name}`; did you mean `{near}`?"),
        (_, None) => {
            let names = names().collect::<Vec<_>>().join("`, `");
            format!("unknown option `{name}`; the options are `{names}`")
        }
    }
}

fn literal(text: &str) -> String {
    match text.parse::<u32>() {
        Ok(number) => number.to_string(),
        Err(_) => format!("{text:?}"),
    }
}
