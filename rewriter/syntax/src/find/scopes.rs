//! The variables in scope at a point of the walk, each with what is known of it.

use std::collections::HashMap;

use syn::ext::IdentExt;
use syn::{Expr, Ident, Pat};

use super::fact::{Fact, LoopId, Value};
use crate::ast::{bindings, for_each_expr, variable, words_in};

/// The variables in scope, and the loops that are open.
#[derive(Default)]
pub(super) struct Scopes {
    facts: HashMap<Ident, Vec<Fact>>,
    declared: Vec<Ident>,
    pub(super) open_loops: Vec<LoopId>,
}

impl Scopes {
    /// Returns what [`Scopes::leave`] takes.
    pub(super) fn enter(&self) -> usize {
        self.declared.len()
    }

    pub(super) fn leave(&mut self, entered: usize) {
        for name in self.declared.drain(entered..) {
            self.facts.get_mut(&name).and_then(Vec::pop);
        }
    }

    pub(super) fn declare(&mut self, name: &Ident, fact: Fact) {
        self.facts.entry(name.clone()).or_default().push(fact);
        self.declared.push(name.clone());
    }

    pub(super) fn lookup(&self, name: &Ident) -> Option<&Fact> {
        self.facts.get(name)?.last()
    }

    /// What [`Scopes::enter`] gave just before `name` was declared.
    pub(super) fn declared_at(&self, name: &Ident) -> Option<usize> {
        self.declared.iter().rposition(|known| known == name)
    }

    /// Declares the variables of a pattern that takes apart something of which `fact` holds.
    pub(super) fn bind(&mut self, pattern: &Pat, fact: Fact) {
        match pattern {
            Pat::Type(typed) => self.bind_typed(typed, fact),
            Pat::Struct(fields) => {
                for field in &fields.fields {
                    self.bind(&field.pat, fact.clone().field(&field.member));
                }
            }
            _ => {
                let is_slice = matches!(pattern, Pat::Slice(_));
                let mut fact = if is_slice { fact.element(None) } else { fact };
                if fact.value == Value::Other && !matches!(pattern, Pat::Ident(_)) {
                    fact.value = Value::Unknown;
                }
                for name in bindings(pattern) {
                    let own_name = || Some(name.unraw().to_string());
                    let mut fact = fact.clone();
                    fact.name = fact.name.or_else(own_name);
                    self.declare(name, fact);
                }
            }
        }
    }

    pub(super) fn bind_typed(&mut self, typed: &syn::PatType, mut fact: Fact) {
        match Value::of_type(&typed.ty) {
            Value::Unknown => {}
            value => fact.value = value,
        }
        self.bind(&typed.pat, fact);
    }

    /// Declares the variables of `let pattern = value`.
    pub(super) fn bind_to(&mut self, pattern: &Pat, value: &Expr) {
        let parts: Vec<_> = match (pattern, value) {
            (Pat::Tuple(patterns), Expr::Tuple(values))
                if patterns.elems.len() == values.elems.len() =>
            {
                patterns.elems.iter().zip(&values.elems).collect()
            }
            _ => vec![(pattern, value)],
        };
        let fact_of = |value| {
            let mut fact = self.fact(value);
            fact.changes_in = self.changes_in(value);
            if fact.value != Value::Sequential {
                fact.depth = self.open_loops.len();
            }
            fact
        };
        let facts: Vec<_> = parts.iter().map(|(_, value)| fact_of(value)).collect();
        for ((pattern, _), fact) in parts.into_iter().zip(facts) {
            self.bind(pattern, fact);
        }
    }

    /// The parts of a loop's pattern, each with what it takes its items from.
    pub(super) fn containers<'p>(&self, pattern: &'p Pat, iterable: &Expr) -> Vec<(&'p Pat, Fact)> {
        if let (Pat::Tuple(pair), Expr::MethodCall(call)) = (pattern, iterable)
            && let [left, right] = pair.elems.iter().collect::<Vec<_>>()[..]
        {
            let part = |pattern, iterable| self.containers(pattern, iterable);
            match (&*call.method.to_string(), call.args.first()) {
                ("zip", Some(other)) => {
                    return [part(left, &call.receiver), part(right, other)].concat();
                }
                ("enumerate", None) => {
                    return [vec![(left, Fact::numbers())], part(right, &call.receiver)].concat();
                }
                _ => {}
            }
        }
        vec![(pattern, self.fact(iterable))]
    }

    pub(super) fn innermost_loop(&self) -> Option<LoopId> {
        self.open_loops.last().copied()
    }

    /// The innermost loop with whose rounds `expr` changes.
    pub(super) fn changes_in(&self, expr: &Expr) -> Option<LoopId> {
        if self.open_loops.is_empty() {
            return None;
        }
        let changes_in = |name: &Ident| self.lookup(name)?.changes_in;
        let mut innermost = None;
        for_each_expr(expr, |inner| {
            innermost = innermost.max(variable(inner).and_then(changes_in));
            // A key such as `format!("h{index}")`.
            if let Expr::Macro(call) = inner {
                let words = words_in(call.mac.tokens.clone());
                let names = (self.declared.iter()).filter(|name| words.contains(&name.to_string()));
                innermost = innermost.max(names.filter_map(changes_in).max());
            }
        });
        innermost
    }
}
