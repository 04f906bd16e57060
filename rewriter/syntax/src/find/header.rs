//! Recognises loops. A `for`, a `while`, a `loop` and a closure that is given to an iterator all
//! become a [`Header`], so that the rest of the finder can treat them alike.

use proc_macro2::Span;
use syn::{Block, Expr, ExprMethodCall, Pat};

use super::findings::{Iteration, IteratorUse};
use super::scopes::Scopes;
use crate::ast::{last_name, peel_groups, variable};
use crate::vocabulary::is_fold;

/// A loop's parts.
#[derive(Clone, Copy)]
pub(super) struct Header<'a> {
    pub(super) expr: &'a Expr,
    /// The loop's keyword, or the name of the iterator's method.
    pub(super) anchor: Span,
    /// What the loop runs over, or `None` for `while` and `loop`.
    pub(super) iteration: Option<Iteration<'a>>,
    /// The loop's body, or `None` if that is a closure.
    pub(super) block: Option<&'a Block>,
    pub(super) accumulator: Option<Accumulator<'a>>,
    /// The code to search for what a round does: a closure's body, or else the whole loop.
    pub(super) repeated: &'a Expr,
}

/// The value that a `fold` or a `scan` carries from round to round.
#[derive(Clone, Copy)]
pub(super) struct Accumulator<'a> {
    /// The closure's parameter for it.
    pub(super) pattern: &'a Pat,
    pub(super) initial: &'a Expr,
}

impl<'a> Header<'a> {
    /// The parts of `expr`, if it is a loop.
    pub(super) fn of(expr: &'a Expr, scopes: &Scopes) -> Option<Self> {
        let (anchor, iteration, block) = match expr {
            Expr::ForLoop(each) => {
                let iteration = Iteration {
                    pattern: &each.pat,
                    iterable: &each.expr,
                    iterator_use: IteratorUse::ForLoop,
                };
                (each.for_token.span, Some(iteration), &each.body)
            }
            Expr::While(repeat) => (repeat.while_token.span, None, &repeat.body),
            Expr::Loop(repeat) => (repeat.loop_token.span, None, &repeat.body),
            Expr::MethodCall(call) => return Self::of_iterator(expr, call, scopes),
            _ => return None,
        };
        Some(Self {
            expr,
            anchor,
            iteration,
            block: Some(block),
            accumulator: None,
            repeated: expr,
        })
    }

    fn of_iterator(expr: &'a Expr, call: &'a ExprMethodCall, scopes: &Scopes) -> Option<Self> {
        let Expr::Closure(closure) = peel_groups(call.args.last()?) else {
            return None;
        };
        let name = call.method.to_string();
        let is_consumer = is_fold(&name) || matches!(&*name, "for_each" | "try_for_each");
        let is_adapter = matches!(
            &*name,
            "scan" | "map" | "filter_map" | "flat_map" | "map_while"
        );
        if !is_consumer && !is_adapter {
            return None;
        }
        let has_accumulator = is_fold(&name) || name == "scan";
        let arity = if has_accumulator { 2 } else { 1 };
        if closure.inputs.len() != arity || call.args.len() != arity || is_parallel(call) {
            return None;
        }
        // `Option` has a `map` too, so an adapter counts only on a known iterator, or on a macro,
        // which may be a `layers!`.
        let is_on_macro = matches!(*call.receiver, Expr::Macro(_));
        if is_adapter && !is_on_macro && !scopes.fact(&call.receiver).is_iterator {
            return None;
        }
        let iteration = Iteration {
            pattern: closure.inputs.last()?,
            iterable: &call.receiver,
            iterator_use: iterator_use(call),
        };
        Some(Self {
            expr,
            anchor: call.method.span(),
            iteration: Some(iteration),
            block: None,
            accumulator: has_accumulator.then(|| Accumulator {
                pattern: &closure.inputs[0],
                initial: &call.args[0],
            }),
            repeated: &closure.body,
        })
    }

    /// The statements of a round, or `None` for a closure without braces.
    pub(super) fn body(&self) -> Option<&'a Block> {
        match self.repeated {
            Expr::Block(body) => Some(&body.block),
            _ => self.block,
        }
    }

    /// Whether the loop already runs over `layers!`.
    pub(super) fn is_wrapped(&self) -> bool {
        let iterable = self.iteration.map(|iteration| iteration.iterable);
        matches!(iterable, Some(Expr::Macro(call)) if last_name(&call.mac.path) == "layers")
    }
}

/// Whether `consumer` is called on one of rayon's iterators, as after `par_iter`. Those have the
/// same methods as ordinary iterators, but their rounds run on other threads.
pub(super) fn is_parallel(consumer: &ExprMethodCall) -> bool {
    let mut receiver = &*consumer.receiver;
    while let Expr::MethodCall(link) = peel_groups(receiver) {
        if link.method.to_string().split('_').any(|word| word == "par") {
            return true;
        }
        receiver = &link.receiver;
    }
    false
}

/// How `consumer` takes its iterator. `try_fold` and its kin only borrow theirs, so a variable may
/// be used again afterwards, and generated code must not move it.
pub(super) fn iterator_use(consumer: &ExprMethodCall) -> IteratorUse {
    let only_borrows = consumer.method.to_string().starts_with("try_");
    if only_borrows && variable(&consumer.receiver).is_some() {
        IteratorUse::ByMutableBorrow
    } else {
        IteratorUse::ByValue
    }
}
