//! The finder's results: sites, marks, candidates, and the loops that it passed over.

use std::collections::BTreeSet;

use proc_macro2::Span;
use syn::{Attribute, Block, Expr, Pat, Stmt};

use super::kinds::{CandidateKind, Kind, Reason};
use crate::options::Options;

/// A place to wrap.
pub(crate) struct Site<'a> {
    pub(crate) kind: Kind,
    /// The container's or submodule's name; empty for a whole method.
    pub(crate) label: String,
    /// A token on the site's own line. Generated code takes its span, and so that line's number.
    pub(crate) anchor: Span,
    pub(crate) options: Options,
    pub(crate) form: Form<'a>,
}

/// The syntax that a site wraps, from which `shape` chooses the generated code.
pub(crate) enum Form<'a> {
    Loop(LoopSite<'a>),
    Fold(Fold<'a>),
    /// One call of a layer. The code that makes its inputs stays outside the region.
    Call(&'a Expr),
    /// Like a call, but the layers that make its inputs are part of the region too.
    Expression(&'a Expr),
    /// Calls that add to a `Sequential`, and that take no loop's turn.
    Chain(&'a Expr),
    /// A call that runs in tiles.
    Tiles(&'a Expr),
    /// A cross-entropy.
    Loss(&'a Expr),
    /// The function's whole body.
    Whole,
    /// The body of the closure that a function returns as its model.
    Closure(&'a Block),
}

/// A `fold` that is given a function by its name.
pub(crate) struct Fold<'a> {
    pub(crate) expr: &'a Expr,
    pub(crate) iterable: &'a Expr,
    pub(crate) iterator_use: IteratorUse,
    /// The name of that function.
    pub(crate) step: &'a Expr,
}

/// A loop, and the regions that share its turns.
pub(crate) struct LoopSite<'a> {
    pub(crate) expr: &'a Expr,
    pub(crate) counting: Counting<'a>,
    pub(crate) regions: Vec<Region<'a>>,
    /// How many loops around this one are sites. Each depth has its own name for the turn.
    pub(crate) depth: usize,
    /// Whether a `#[cfg]` may remove a region, which would leave the turn's variable unused.
    pub(crate) has_conditional_region: bool,
}

/// Where a loop's turns come from.
pub(crate) enum Counting<'a> {
    /// The loop's iterator is wrapped, so that it yields a turn with each item.
    Items(Iteration<'a>),
    /// A counter is declared at `before`, and advanced at the top of each of `bodies`.
    Counter {
        before: Position<'a>,
        bodies: Vec<&'a Block>,
    },
}

/// The header of a loop over an iterator.
#[derive(Clone, Copy)]
pub(crate) struct Iteration<'a> {
    pub(crate) pattern: &'a Pat,
    pub(crate) iterable: &'a Expr,
    pub(crate) iterator_use: IteratorUse,
}

/// How a loop takes its iterator.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IteratorUse {
    /// As the iterable of a `for` loop.
    ForLoop,
    /// As the receiver of a method that consumes it, such as `fold`.
    ByValue,
    /// As the receiver of a method that leaves it usable, such as `try_fold`.
    ByMutableBorrow,
}

/// Code in a loop that is checkpointed if the policy chooses the round's turn.
#[derive(Clone, Copy)]
pub(crate) enum Region<'a> {
    /// An expression that calls the layer.
    Call(&'a Expr),
    /// A call of `Sequential::add`.
    Add(&'a syn::ExprMethodCall),
    /// Calls that add to a `Sequential`, which are one region with the others of their round.
    Chain(&'a Expr),
    /// The loop's body, from `at` to its end.
    Round {
        at: Position<'a>,
        /// The round's layer, which is named so that run-time rules can match its type.
        layer: Option<&'a Expr>,
    },
}

/// The place before a statement.
#[derive(Clone, Copy)]
pub(crate) struct Position<'a> {
    pub(crate) block: &'a Block,
    pub(crate) index: usize,
}

/// A `#[checkpoint]` on a statement, or a comment that stands for one.
#[derive(Clone)]
pub(crate) struct Mark<'a> {
    pub(crate) options: Options,
    pub(crate) at: Span,
    /// The attribute itself, or `None` for a comment.
    pub(crate) attribute: Option<&'a Attribute>,
}

pub(crate) struct MarkedStatement<'a> {
    pub(crate) position: Position<'a>,
    pub(crate) mark: Mark<'a>,
}

/// A loop that is no site.
pub(crate) struct PassedOver<'a> {
    pub(crate) expr: &'a Expr,
    pub(crate) reason: Reason,
}

/// An expression that is no site, but would be one with the right option or mark.
pub(crate) struct CandidateExpr<'a> {
    pub(crate) expr: &'a Expr,
    pub(crate) kind: CandidateKind,
    /// The field that an option would name; empty if the candidate needs a mark instead.
    pub(crate) field: String,
}

/// All that the finder has to say about one function.
#[derive(Default)]
pub(crate) struct Findings<'a> {
    pub(crate) sites: Vec<Site<'a>>,
    pub(crate) passed_over: Vec<PassedOver<'a>>,
    pub(crate) candidates: Vec<CandidateExpr<'a>>,
    /// The fields that are called like layers; filled only where an option names some.
    pub(crate) called_fields: BTreeSet<String>,
    /// Whether a call has the shape of a layer's call, but too little else speaks for that. An
    /// attribute that finds nothing more gives a warning then, and not an error.
    pub(crate) has_lookalike: bool,
    pub(crate) marks: Vec<MarkedStatement<'a>>,
    pub(crate) errors: Vec<syn::Error>,
}

impl Findings<'_> {
    /// Whether the function has neither a site nor a mark.
    pub(crate) fn is_empty(&self) -> bool {
        self.sites.is_empty() && self.marks.is_empty()
    }

    /// Whether the function has a mark, or a site that a policy applies to. None applies to a loss.
    pub(crate) fn takes_options(&self) -> bool {
        !self.marks.is_empty() || self.sites.iter().any(|site| site.kind != Kind::Loss)
    }

    /// Whether the function has a region. Tiles and losses do not count, as they come on top.
    pub(crate) fn has_regions(&self) -> bool {
        let comes_on_top = |site: &Site<'_>| matches!(site.kind, Kind::Tiles | Kind::Loss);
        !self.sites.iter().all(comes_on_top)
    }

    /// Whether the function is one region.
    pub(crate) fn is_whole(&self) -> bool {
        self.sites.iter().any(|site| site.kind == Kind::Whole)
    }
}

impl<'a> Position<'a> {
    pub(crate) fn statement(self) -> &'a Stmt {
        &self.block.stmts[self.index]
    }

    /// The place before the first statement that is not an item, or else before the last item.
    pub(crate) fn top_of(block: &'a Block) -> Self {
        let is_item = |statement: &&Stmt| matches!(statement, Stmt::Item(_));
        let items = block.stmts.iter().take_while(is_item).count();
        let index = items.min(block.stmts.len().saturating_sub(1));
        Self { block, index }
    }
}
