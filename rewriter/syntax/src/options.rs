//! The options of the attribute and of the rewriter: a policy, and a selection of code.

use std::fmt;

use proc_macro2::Span;
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Error, Expr, Ident, Lit, Token};
use tch_checkpoint_policy::{OPTIONS, Policy, PolicyError, closest};

use crate::ast::peel_groups;

const SELECTION: [&str; 5] = ["impl", "modules", "loops", "whole", "skip"];
const NEEDS_TAPE: [&str; 4] = ["keep", "group", "budget", "offload"];

/// How backward gets the activations back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    /// It replays the recorded operators.
    NonReentrant,
    /// It runs the layer's Rust code again.
    Reentrant,
}

/// What to wrap, and under which policy.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    /// The policy that the sites get.
    pub policy: Policy,
    /// The value of `impl`.
    pub scheme: Option<Scheme>,
    /// The fields whose calls are wrapped instead of the loops.
    pub modules: Vec<String>,
    /// Wrap the loops even though `modules` is set.
    pub loops: bool,
    /// Make each forward method one region.
    pub whole: bool,
    /// Wrap nothing.
    pub skip: bool,
}

/// Why options were refused.
#[derive(Debug)]
pub struct Refusal {
    /// The option at fault.
    pub option: String,
    /// What is wrong, and what to write instead.
    pub message: String,
}

impl Options {
    /// Sets one option from its value as text; a flag has none.
    pub fn set(&mut self, name: &str, value: Option<&str>) -> Result<(), String> {
        let flag = || match value {
            None | Some("true") => Ok(true),
            Some("false") => Ok(false),
            Some(_) => Err(format!("`{name}` takes no value; write `{name}` alone")),
        };
        let text = || value.ok_or_else(|| format!("`{name}` needs a value; write `{name} = ...`"));
        match name {
            "loops" => self.loops = flag()?,
            "whole" => self.whole = flag()?,
            "skip" => self.skip = flag()?,
            "impl" => self.scheme = Some(parse_scheme(text()?)?),
            "modules" => self.modules = parse_names(name, text()?)?,
            _ if is_policy_option(name) => {
                let outcome = self.policy.set(name, text()?);
                outcome.map_err(|error| error.to_string())?;
            }
            _ => return Err(unknown_option(name)),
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
        let entries = self.entries();
        if self.skip && entries.len() > 1 {
            return refuse(
                "skip",
                "`skip` takes no other option; write it alone".into(),
            );
        }
        if self.whole && (self.loops || !self.modules.is_empty()) {
            let other = if self.loops { "loops" } else { "modules" };
            let reason = "a whole method has no sites inside it; remove one of them";
            return conflict("whole", other, reason);
        }
        let needs_tape = entries.iter().find(|(name, _)| NEEDS_TAPE.contains(name));
        match needs_tape {
            Some((name, _)) if self.is_reentrant() => conflict(
                name,
                r#"impl = "reentrant""#,
                "that scheme runs the whole layer again and records no operators to choose \
                 from; remove one of them",
            ),
            _ => Ok(()),
        }
    }

    /// Reads and checks options, with each error at the entry that caused it.
    pub fn from_entries<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> syn::Result<Self> {
        let mut options = Self::default();
        let mut seen: Vec<&Ident> = Vec::new();
        for Entry { name, value } in entries {
            if seen.contains(&name) {
                let message = format!("`{name}` is given twice; remove one");
                return Err(Error::new(name.span(), message));
            }
            seen.push(name);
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
            let culprit = seen.iter().find(|name| **name == &refusal.option);
            let span = culprit.map_or(Span::call_site(), |name| name.span());
            Error::new(span, refusal.message)
        })?;
        Ok(options)
    }

    /// Whether the layer's Rust code runs again in backward.
    pub fn is_reentrant(&self) -> bool {
        self.scheme == Some(Scheme::Reentrant)
    }

    /// These options under those of a method or a statement inside the item.
    pub(crate) fn overridden_by(&self, inner: &Self, at: Span) -> syn::Result<Self> {
        let selects = inner.whole || inner.loops || inner.skip || !inner.modules.is_empty();
        let merged = Self {
            policy: self.policy.overridden_by(&inner.policy),
            scheme: inner.scheme.or(self.scheme),
            ..if selects { inner } else { self }.clone()
        };
        if !merged.skip {
            let outcome = merged.check();
            outcome.map_err(|refusal| Error::new(at, refusal.message))?;
        }
        Ok(merged)
    }

    /// The options that are set, each with its value as Rust source; a flag has none.
    pub(crate) fn entries(&self) -> Vec<(&'static str, Option<String>)> {
        let mut entries = self.policy.entries();
        if self.is_reentrant() {
            entries.push(("impl", "reentrant".to_owned()));
        }
        if !self.modules.is_empty() {
            entries.push(("modules", self.modules.join(", ")));
        }
        let valued = entries
            .iter()
            .map(|(name, text)| (*name, Some(literal(text))));
        let flags = [
            ("loops", self.loops),
            ("whole", self.whole),
            ("skip", self.skip),
        ];
        let flags = flags.into_iter().filter(|(_, set)| *set);
        valued.chain(flags.map(|(name, _)| (name, None))).collect()
    }
}

impl Parse for Options {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        Self::from_entries(&Punctuated::<Entry, Token![,]>::parse_terminated(input)?)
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

/// One `name` or `name = value`.
pub struct Entry {
    /// The option's name.
    pub name: Ident,
    /// Its value.
    pub value: Option<Expr>,
}

impl Parse for Entry {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        let expected = |span| Error::new(span, "expected an option, such as `every = 2`");
        let name = Ident::parse_any(input).map_err(|error| expected(error.span()))?;
        if input.is_empty() || input.peek(Token![,]) {
            return Ok(Self { name, value: None });
        }
        if input.parse::<Token![=]>().is_err() {
            return Err(input.error(format!("expected `=`; write `{name} = ...`")));
        }
        let value = Some(input.parse()?);
        Ok(Self { name, value })
    }
}

/// Splits a list of field or type names at its commas.
pub fn parse_names(option: &str, text: &str) -> Result<Vec<String>, String> {
    let is_name =
        |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    let names: Vec<_> = text.split(',').map(|name| name.trim().to_owned()).collect();
    if names.iter().all(|name| is_name(name)) {
        Ok(names)
    } else {
        Err(format!(
            "`{option}` cannot be `{text}`; write plain names with commas between"
        ))
    }
}

/// Says that no `what` is called `name`, and lists the `known` names that come near.
pub fn no_match<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const MOST_LISTED: usize = 12;
    let mut known: Vec<_> = known.into_iter().collect();
    known.sort_unstable();
    known.dedup();
    let wanted = name.to_lowercase();
    let is_near = |candidate: &&str| {
        let candidate = candidate.to_lowercase();
        candidate.contains(&wanted)
            || (candidate.len() > 2 && wanted.contains(&candidate))
            || closest(&wanted, [candidate.as_str()]).is_some()
    };
    let near: Vec<_> = known.iter().copied().filter(is_near).collect();
    let list = |names: &[&str]| {
        let more = if names.len() > MOST_LISTED {
            ", ..."
        } else {
            ""
        };
        let listed = &names[..names.len().min(MOST_LISTED)];
        format!("`{}`{more}", listed.join("`, `"))
    };
    let advice = match (near.is_empty(), known.is_empty()) {
        (false, _) => format!("near misses: {}", list(&near)),
        (true, false) => format!("choose from {}", list(&known)),
        (true, true) => "there is none here".to_owned(),
    };
    format!("no {what} is named `{name}`; {advice}")
}

pub(crate) fn is_option(name: &str) -> bool {
    is_policy_option(name) || SELECTION.contains(&name)
}

fn is_policy_option(name: &str) -> bool {
    OPTIONS.iter().any(|option| option.name == name)
}

fn unknown_option(name: &str) -> String {
    let names = || OPTIONS.iter().map(|option| option.name).chain(SELECTION);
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

fn parse_scheme(text: &str) -> Result<Scheme, String> {
    match text {
        "non_reentrant" => Ok(Scheme::NonReentrant),
        "reentrant" => Ok(Scheme::Reentrant),
        _ => Err(format!(
            r#"`impl` cannot be `{text}`; write "non_reentrant" or "reentrant""#
        )),
    }
}

fn literal(text: &str) -> String {
    match text.parse::<u32>() {
        Ok(number) => number.to_string(),
        Err(_) => format!("{text:?}"),
    }
}

/// The text of a literal, or of a list of literals with commas between.
pub(crate) fn literal_text(value: &Expr) -> syn::Result<String> {
    let refusal = || {
        let message = r#"expected a literal; write a number, a "string" or a ["list"] of strings"#;
        Error::new_spanned(value, message)
    };
    match peel_groups(value) {
        Expr::Lit(literal) => match &literal.lit {
            Lit::Str(text) => Ok(text.value()),
            Lit::Int(number) => Ok(number.base10_digits().to_owned()),
            Lit::Float(number) => Ok(number.base10_digits().to_owned()),
            Lit::Bool(flag) => Ok(flag.value.to_string()),
            _ => Err(refusal()),
        },
        Expr::Unary(negative) if matches!(negative.op, syn::UnOp::Neg(_)) => {
            Ok(format!("-{}", literal_text(&negative.expr)?))
        }
        Expr::Array(list) => {
            let items: syn::Result<Vec<_>> = list.elems.iter().map(literal_text).collect();
            Ok(items?.join(", "))
        }
        _ => Err(refusal()),
    }
}
