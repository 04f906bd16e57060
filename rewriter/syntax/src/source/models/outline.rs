//! One file's functions and types, as plain data.

use std::collections::BTreeMap;

use super::body::Body;
use super::reader::read_body;
use super::words::{Words, words, words_with_bounds};
use crate::ast::mentions;
use crate::find::{CandidateKind, Kind};
use crate::source::items::Items;
use crate::source::job::Statement;
use crate::source::parsed::Parsed;
use crate::source::select::Surveyed;

/// What a function returns if it builds a model that has no type of its own.
const BUILT_MODELS: [&str; 6] = [
    "Module",
    "ModuleT",
    "Sequential",
    "SequentialT",
    "Func",
    "FuncT",
];

/// A file's functions and types, without its test code.
#[derive(Debug, Default)]
pub struct Outline {
    pub(super) functions: Vec<Function>,
    /// The fields of each struct and enum.
    pub(super) types: BTreeMap<String, Vec<Field>>,
    /// What each `type` alias stands for.
    pub(super) aliases: BTreeMap<String, Words>,
}

#[derive(Debug)]
pub(super) struct Field {
    /// Empty for a field that has only a number.
    pub(super) name: String,
    pub(super) ty: Words,
}

#[derive(Debug)]
pub(super) struct Function {
    pub(super) name: String,
    /// `name` or `Type::name`.
    pub(super) full_name: String,
    pub(super) owner: Option<String>,
    /// The trait whose method it implements.
    pub(super) implements: Option<String>,
    pub(super) inputs: Words,
    pub(super) output: Words,
    pub(super) role: Role,
    /// Whether an attribute of the user's own wraps it.
    pub(super) by_attribute: bool,
    /// Its loops that call or add layers.
    pub(super) layer_loops: Vec<Statement>,
    /// Its chains of `add` calls.
    pub(super) chains: Vec<Statement>,
    pub(super) body: Body,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// It computes, and could be a region.
    Computes,
    /// It returns a model that is a closure.
    BuildsClosure,
    /// It returns another model that has no type of its own, such as a `Sequential`.
    Builds,
    /// It makes a value of its type, or cannot be a region.
    Other,
}

impl Outline {
    /// `line_of` gives an offset's line in the text that was given.
    pub(in crate::source) fn of(
        parsed: &Parsed<'_>,
        items: &Items<'_>,
        units: &[Surveyed<'_, '_>],
        line_of: &dyn Fn(usize) -> usize,
    ) -> Self {
        let mut outline = Self::default();
        for (name, fields) in &items.types {
            let known = outline.types.entry(name.clone()).or_default();
            known.extend(fields.iter().map(|field| {
                Field {
                    name: field
                        .ident
                        .as_ref()
                        .map_or_else(String::new, ToString::to_string),
                    ty: words(&field.ty),
                }
            }));
        }
        for alias in &items.aliases {
            outline
                .aliases
                .insert(alias.ident.to_string(), words(&alias.ty));
        }
        for surveyed in units.iter().filter(|surveyed| surveyed.is_for_tch) {
            outline
                .functions
                .push(Function::of(parsed, surveyed, line_of));
        }
        outline
    }
}

impl Function {
    fn of(
        parsed: &Parsed<'_>,
        surveyed: &Surveyed<'_, '_>,
        line_of: &dyn Fn(usize) -> usize,
    ) -> Self {
        let Surveyed { unit, found, .. } = surveyed;
        let signature = unit.function.signature;
        let mut layer_loops = Vec::new();
        for site in &found.sites {
            if matches!(site.kind, Kind::Loop | Kind::Builder) {
                layer_loops.push(Statement::at(unit.site_range(parsed, site).start, line_of));
            }
        }
        let mut chains = Vec::new();
        for candidate in &found.candidates {
            if candidate.kind == CandidateKind::Chain {
                chains.push(Statement::at(parsed.range(candidate.expr).start, line_of));
            }
        }
        Self {
            name: unit.name(),
            full_name: unit.full_name(),
            owner: unit.context.owner.clone(),
            implements: unit.context.implements.clone(),
            inputs: words_with_bounds(&signature.inputs, &signature.generics),
            output: words(&signature.output),
            role: role_of(surveyed),
            by_attribute: surveyed.by_attribute,
            layer_loops,
            chains,
            body: read_body(parsed, unit, line_of),
        }
    }

    pub(super) fn is_builder(&self) -> bool {
        matches!(self.role, Role::Builds | Role::BuildsClosure)
    }
}

fn role_of(surveyed: &Surveyed<'_, '_>) -> Role {
    let function = surveyed.unit.function;
    let signature = function.signature;
    let owner = surveyed.unit.context.owner.as_deref().unwrap_or("Self");
    let returns_own_type = !function.is_method() && mentions(&signature.output, &["Self", owner]);
    if !function.can_be_region() {
        Role::Other
    } else if !function.returned_closures().is_empty() {
        Role::BuildsClosure
    } else if mentions(&signature.output, &BUILT_MODELS) {
        Role::Builds
    } else if returns_own_type || mentions(&signature.inputs, &["Path", "VarStore"]) {
        Role::Other
    } else {
        Role::Computes
    }
}
