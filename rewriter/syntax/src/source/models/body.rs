//! The calls in one function: what each is called on, and whose results it takes.

use std::collections::BTreeSet;

use super::logits::{Logits, Loss, Projection};
use super::words::Words;
use crate::source::job::Statement;

/// Stands for any field, as in a pattern that takes an enum apart.
pub(super) const ANY_FIELD: &str = "*";

/// A call's result or a variable, as an index into [`Body::sources`].
pub(super) type ValueId = usize;

#[derive(Debug, Default)]
pub(super) struct Body {
    pub(super) calls: Vec<CallSite>,
    /// The types and functions that it names.
    pub(super) words: Words,
    /// For each value, the values through which a gradient could flow back from it.
    pub(super) sources: Vec<Vec<ValueId>>,
    pub(super) losses: Vec<Loss>,
    /// What the function returns, or the closure that it builds.
    pub(super) result: Logits,
    /// How many of its calls and products may save a tensor for backward.
    pub(super) operators: usize,
}

#[derive(Debug)]
pub(super) struct CallSite {
    /// The method that runs. For `x.apply(layer)` that is `forward`.
    pub(super) name: String,
    pub(super) callee: Callee,
    /// Whether its name says that it runs a layer, or applies a weight.
    pub(super) is_layer: bool,
    pub(super) records_gradients: bool,
    /// The statement whose mark would wrap it.
    pub(super) statement: Option<Statement>,
    pub(super) projection: Option<Projection>,
    /// The variable or field whose method it calls, as the source writes it.
    pub(super) receiver: Option<String>,
    pub(super) value: ValueId,
}

#[derive(Debug)]
pub(super) enum Callee {
    Method(Place),
    /// A function, with the type in its path if there is one.
    Function(Option<String>),
}

/// The way to a value's type: the words that name a first type, and then fields.
#[derive(Clone, Debug, Default)]
pub(super) struct Place {
    pub(super) root: Words,
    pub(super) fields: Vec<String>,
}

impl Body {
    /// The calls whose results lead to one of the calls `sinks`.
    pub(super) fn calls_feeding(&self, sinks: &[&CallSite]) -> Vec<&CallSite> {
        let mut waiting: Vec<_> = sinks.iter().map(|call| call.value).collect();
        let mut reached = BTreeSet::new();
        while let Some(value) = waiting.pop() {
            for &source in &self.sources[value] {
                if reached.insert(source) {
                    waiting.push(source);
                }
            }
        }
        let feeds = |call: &&CallSite| call.records_gradients && reached.contains(&call.value);
        self.calls.iter().filter(feeds).collect()
    }
}
