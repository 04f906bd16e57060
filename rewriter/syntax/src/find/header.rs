//! Loops in all their spellings, taken apart into the same parts.

use proc_macro2::Span;
use syn::{Block, Expr, ExprMethodCall, Pat};

use super::findings::{Iteration, Taken};
use super::scopes::Scopes;
use crate::ast::{last_name, peel_groups, variable};
use crate::vocabulary::is_fold;

/// A loop's parts.
#[derive(Clone, Copy)]
pub(super) struct Header<'a> {
    pub(super) expr: &'a Expr,
    pub(super) anchor: Span,
    /// `None` for `while` and `loop`.
    pub(super) items: Option<Iteration<'a>>,
    /// `None` for a closure.
    pub(super) block: Option<&'a Block>,
    /// The accumulator of a `fold`, and its first value.
    pub(super) accumulator: Option<(&'a Pat, &'a Expr)>,
    /// The part that is run in each round.
    pub(super) repeated: &'a Expr,
}

impl<'a> Header<'a> {
    /// The parts of `expr`, if it is a loop.
    pub(super) fn of(expr: &'a Expr, scopes: &Scopes) -> Option<Self> {
        let (anchor, items, block) = match expr {
            Expr::ForLoop(each) => {
                let items = Iteration {
                    pattern: &each.pat,
                    iterable: &each.expr,
                    taken: Taken::ByFor,
                };
                (each.for_token.span, Some(items), &each.body)
            }
            Expr::While(repeat) => (repeat.while_token.span, None, &repeat.body),
            Expr::Loop(repeat) => (repeat.loop_token.span, None, &repeat.body),
            Expr::MethodCall(call) => return Self::of_iterator(expr, call, scopes),
            _ => return None,
        };
        Some(Self {
            expr,
            anchor,
            items,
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
        let (parameters, is_consumer) = match name.as_str() {
            name if is_fold(name) => (2, true),
            "for_each" | "try_for_each" => (1, true),
            "scan" => (2, false),
            "map" | "filter_map" | "flat_map" | "map_while" => (1, false),
            _ => return None,
        };
        // `Option` has a `map` too, and rayon's iterators have all of these.
        let is_wrapped = matches!(*call.receiver, Expr::Macro(_));
        let is_iterator = || is_consumer || is_wrapped || scopes.fact(&call.receiver).is_iterator;
        let fits = closure.inputs.len() == parameters && call.args.len() == parameters;
        if !fits || !is_iterator() || is_parallel(call) {
            return None;
        }
        let items = Iteration {
            pattern: closure.inputs.last()?,
            iterable: &call.receiver,
            taken: taken_by(call),
        };
        Some(Self {
            expr,
            anchor: call.method.span(),
            items: Some(items),
            block: None,
            accumulator: (parameters == 2).then(|| (&closure.inputs[0], &call.args[0])),
            repeated: &closure.body,
        })
    }

    /// The statements of a round, unless that is a closure's one expression.
    pub(super) fn body(&self) -> Option<&'a Block> {
        match self.repeated {
            Expr::Block(body) => Some(&body.block),
            _ => self.block,
        }
    }

    pub(super) fn is_wrapped(&self) -> bool {
        self.items.is_some_and(|items| {
            matches!(items.iterable, Expr::Macro(call) if last_name(&call.mac.path) == "layers")
        })
    }
}

pub(super) fn is_parallel(consumer: &ExprMethodCall) -> bool {
    chain(&consumer.receiver)
        .any(|link| link.method.to_string().split('_').any(|word| word == "par"))
}

pub(super) fn taken_by(consumer: &ExprMethodCall) -> Taken {
    let is_lent = consumer.method.to_string().starts_with("try_");
    match variable(&consumer.receiver) {
        Some(_) if is_lent => Taken::ByMutableBorrow,
        _ => Taken::AsReceiver,
    }
}

/// The method calls that make up `expr`, last first.
fn chain(expr: &Expr) -> impl Iterator<Item = &ExprMethodCall> {
    fn link(expr: &Expr) -> Option<&ExprMethodCall> {
        match peel_groups(expr) {
            Expr::MethodCall(call) => Some(call),
            _ => None,
        }
    }
    std::iter::successors(link(expr), |call| link(&call.receiver))
}
