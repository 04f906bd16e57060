//! The variables in scope at a point of the walk, each with what is known of it.

use std::collections::HashMap;

use syn::ext::IdentExt;
use syn::{Expr, Ident, Pat};

use super::fact::{Fact, LoopId, Value};
use crate::ast::{bindings, for_each_expr, variable, words_in};

/// The variables in scope, and the loops that are open.
#[derive(Default)]
pub(super) struct Scopes {
    /// The facts for each name. The last one is current, and shadows the others.
    facts: HashMap<Ident, Vec<Fact>>,
    /// The variables in scope, in the order of their declarations.
    declared: Vec<Ident>,
    /// The loops around this point, outermost first.
    pub(super) open_loops: Vec<LoopId>,
}

/// A part of a loop's pattern, and the container from which that part gets its items.
pub(super) struct ItemSource<'p> {
    pub(super) pattern: &'p Pat,
    pub(super) container: Fact,
}

impl Scopes {
    /// Begins a scope. Returns the number of declarations so far, for [`Scopes::leave`].
    pub(super) fn enter(&self) -> usize {
        self.declared.len()
    }

    /// Forgets the variables that were declared since [`Scopes::enter`] returned `entered`.
    pub(super) fn leave(&mut self, entered: usize) {
        for name in self.declared.drain(entered..) {
            if let Some(facts) = self.facts.get_mut(&name) {
                facts.pop();
            }
        }
    }

    pub(super) fn declare(&mut self, name: &Ident, fact: Fact) {
        self.facts.entry(name.clone()).or_default().push(fact);
        self.declared.push(name.clone());
    }

    pub(super) fn lookup(&self, name: &Ident) -> Option<&Fact> {
        self.facts.get(name)?.last()
    }

    /// The number of declarations before that of `name`, to compare with [`Scopes::enter`].
    pub(super) fn declared_at(&self, name: &Ident) -> Option<usize> {
        self.declared.iter().rposition(|known| known == name)
    }

    /// Declares the variables of `pattern`, which matches a value that `fact` describes.
    pub(super) fn bind(&mut self, pattern: &Pat, fact: Fact) {
        match pattern {
            Pat::Type(typed) => self.bind_typed(typed, fact),
            Pat::Struct(fields) => {
                for field in &fields.fields {
                    self.bind(&field.pat, fact.clone().field(&field.member));
                }
            }
            Pat::Slice(_) => self.bind_all(pattern, fact.element(None)),
            _ => self.bind_all(pattern, fact),
        }
    }

    /// Gives every variable of `pattern` the same fact.
    fn bind_all(&mut self, pattern: &Pat, mut fact: Fact) {
        // A value that is no tensor may still have one among its parts.
        if fact.value == Value::Other && !matches!(pattern, Pat::Ident(_)) {
            fact.value = Value::Unknown;
        }
        for name in bindings(pattern) {
            // A variable keeps the name of the field that it came from, which options refer to.
            let mut fact = fact.clone();
            if fact.name.is_none() {
                fact.name = Some(name.unraw().to_string());
            }
            self.declare(name, fact);
        }
    }

    /// Declares the variables of `pattern: Type`. The type outranks what `fact` guesses.
    pub(super) fn bind_typed(&mut self, typed: &syn::PatType, mut fact: Fact) {
        let value = Value::of_type(&typed.ty);
        if value != Value::Unknown {
            fact.value = value;
        }
        self.bind(&typed.pat, fact);
    }

    /// Declares the variables of `let pattern = value`.
    pub(super) fn bind_to(&mut self, pattern: &Pat, value: &Expr) {
        if let Pat::Tuple(patterns) = pattern
            && let Expr::Tuple(values) = value
            && patterns.elems.len() == values.elems.len()
        {
            // All facts are worked out first, since `let (a, b) = (b, a)` reads the old variables.
            let facts: Vec<Fact> = values
                .elems
                .iter()
                .map(|one| self.fact_to_bind(one))
                .collect();
            for (pattern, fact) in patterns.elems.iter().zip(facts) {
                self.bind(pattern, fact);
            }
        } else {
            self.bind(pattern, self.fact_to_bind(value));
        }
    }

    /// The fact of a variable that is declared here with `value`.
    fn fact_to_bind(&self, value: &Expr) -> Fact {
        let mut fact = self.fact(value);
        fact.changes_in = self.changes_in(value);
        // A `Sequential` keeps its depth, because `let seq = seq.add(..)` continues the same one.
        if fact.value != Value::Sequential {
            fact.depth = self.open_loops.len();
        }
        fact
    }

    /// Splits a loop's pattern along the `zip` and `enumerate` calls of its iterable. In
    /// `for (layer, mask) in layers.iter().zip(masks)`, each variable gets its own container.
    pub(super) fn item_sources<'p>(
        &self,
        pattern: &'p Pat,
        iterable: &Expr,
    ) -> Vec<ItemSource<'p>> {
        if let Pat::Tuple(pair) = pattern
            && pair.elems.len() == 2
            && let Expr::MethodCall(call) = iterable
        {
            let left = &pair.elems[0];
            let right = &pair.elems[1];
            if call.method == "zip"
                && let Some(other) = call.args.first()
            {
                let mut sources = self.item_sources(left, &call.receiver);
                sources.extend(self.item_sources(right, other));
                return sources;
            }
            if call.method == "enumerate" && call.args.is_empty() {
                let mut sources = vec![ItemSource {
                    pattern: left,
                    container: Fact::indices(),
                }];
                sources.extend(self.item_sources(right, &call.receiver));
                return sources;
            }
        }
        vec![ItemSource {
            pattern,
            container: self.fact(iterable),
        }]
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
            // A macro's arguments are only tokens, but a key such as `format!("h{index}")` changes
            // with the variables among them.
            if let Expr::Macro(call) = inner {
                let words = words_in(call.mac.tokens.clone());
                for name in &self.declared {
                    if words.contains(&name.to_string()) {
                        innermost = innermost.max(changes_in(name));
                    }
                }
            }
        });
        innermost
    }
}
