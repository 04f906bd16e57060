//! Which models are parts of which, as far as names tell.

use std::collections::{BTreeMap, BTreeSet};

use quote::ToTokens;

use super::items::Items;
use crate::ast::{mentions, words_in};

const BUILT_MODELS: [&str; 6] = [
    "Module",
    "ModuleT",
    "Sequential",
    "SequentialT",
    "Func",
    "FuncT",
];

/// The types that have a forward method, and the functions that build a model without a type.
#[derive(Debug, Default)]
pub struct Models {
    types: BTreeSet<String>,
    builders: BTreeSet<String>,
    /// The words in each type's fields.
    fields: BTreeMap<String, BTreeSet<String>>,
    /// The words in each function, or in each type's methods.
    code: BTreeMap<String, BTreeSet<String>>,
}

impl Models {
    pub(super) fn of(items: &Items<'_>) -> Self {
        let mut models = Self::default();
        for (owner, field) in &items.fields {
            let words = words_in(field.ty.to_token_stream());
            models
                .fields
                .entry(owner.clone())
                .or_default()
                .extend(words);
        }
        for unit in items.units.iter().filter(|unit| !unit.context.is_test) {
            let (function, owner) = (unit.function, &unit.context.owner);
            let name = owner.clone().unwrap_or_else(|| unit.name());
            if owner.is_some() && function.is_forward() {
                models.types.insert(name.clone());
            } else if owner.is_none() && mentions(&function.signature.output, &BUILT_MODELS) {
                models.builders.insert(name.clone());
            }
            let words = words_in(function.body.to_token_stream());
            models.code.entry(name).or_default().extend(words);
        }
        models
    }

    /// Those of two files.
    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        self.types.extend(other.types);
        self.builders.extend(other.builders);
        for (own, others) in [
            (&mut self.fields, other.fields),
            (&mut self.code, other.code),
        ] {
            for (name, words) in others {
                own.entry(name).or_default().extend(words);
            }
        }
        self
    }

    /// The types that are part of no other type, and whether those are all the outermost models.
    pub fn outermost_types(&self) -> (Vec<String>, bool) {
        let models = self.types.iter().chain(&self.builders);
        let parts: BTreeMap<_, _> = models.map(|model| (model, self.parts(model))).collect();
        let is_outermost = |model: &String, among: &BTreeSet<String>| {
            let holds_it =
                |other: &String| parts[other].contains(model) && !parts[model].contains(other);
            !among.iter().any(|other| other != model && holds_it(other))
        };
        let types = self
            .types
            .iter()
            .filter(|model| is_outermost(model, &self.types));
        let types = Vec::from_iter(types.cloned());
        let is_part =
            |builder| !is_outermost(builder, &self.types) || !is_outermost(builder, &self.builders);
        let are_all = !types.is_empty() && self.builders.iter().all(is_part);
        (types, are_all)
    }

    /// What a model's code names, and all that its fields or those hold.
    fn parts(&self, model: &str) -> BTreeSet<&String> {
        let own = [&self.fields, &self.code].map(|words| words.get(model));
        let mut waiting = Vec::from_iter(own.into_iter().flatten().flatten());
        let mut parts = BTreeSet::new();
        while let Some(name) = waiting.pop() {
            if parts.insert(name) {
                waiting.extend(self.fields.get(name).into_iter().flatten());
            }
        }
        parts
    }
}
