//! What the finder hands back: sites, their forms, and marks.

use std::collections::BTreeSet;

use proc_macro2::Span;
use syn::{Attribute, Block, Expr, Pat};

use super::verdict::{Kind, Prospect, Reason};
use crate::options::Options;

/// A place to wrap.
pub(crate) struct Site<'a> {
    pub(crate) kind: Kind,
    /// The container's or submodule's name; empty for a whole method.
    pub(crate) label: String,
    /// A token on the site's own line, whose span generated code takes.
    pub(crate) anchor: Span,
    pub(crate) options: Options,
    pub(crate) form: Form<'a>,
}

pub(crate) enum Form<'a> {
    Loop(LoopSite<'a>),
    Fold(Fold<'a>),
    Call(&'a Expr),
    /// Like a call, but the layers that make its inputs are part of the region too.
    Expression(&'a Expr),
    /// Calls that add to a `Sequential`, outside any loop that it grows in.
    Chain(&'a Expr),
    Tiles(&'a Expr),
    Loss(&'a Expr),
    Whole,
    /// The body of the closure that a function returns as its model.
    Closure(&'a Block),
}

/// A `fold` that is given a function by its name.
pub(crate) struct Fold<'a> {
    pub(crate) expr: &'a Expr,
    pub(crate) iterable: &'a Expr,
    pub(crate) taken: Taken,
    pub(crate) step: &'a Expr,
}

pub(crate) struct LoopSite<'a> {
    pub(crate) expr: &'a Expr,
    pub(crate) counting: Counting<'a>,
    pub(crate) regions: Vec<Region<'a>>,
    /// How many sites' loops lie around this one.
    pub(crate) depth: usize,
    /// Whether a `#[cfg]` may take regions away, and leave their turn unused.
    pub(crate) conditional: bool,
}

/// Where a loop's turns come from.
pub(crate) enum Counting<'a> {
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
    pub(crate) taken: Taken,
}

/// How a loop takes its iterator.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Taken {
    ByFor,
    AsReceiver,
    /// As the receiver of a method that leaves it usable, such as `try_fold`.
    ByMutableBorrow,
}

#[derive(Clone, Copy)]
pub(crate) enum Region<'a> {
    /// An expression that calls the layer.
    Call(&'a Expr),
    /// A call of `Sequential::add`.
    Add(&'a syn::ExprMethodCall),
    /// Calls that add to a `Sequential`, which are one region with the others of their round.
    Chain(&'a Expr),
    /// The rest of the loop's body.
    Round {
        at: Position<'a>,
        /// The place that has the type of its layer.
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
    /// `None` for a comment.
    pub(crate) attribute: Option<&'a Attribute>,
}

/// All that the finder has to say about one function.
#[derive(Default)]
pub(crate) struct Findings<'a> {
    pub(crate) sites: Vec<Site<'a>>,
    pub(crate) passed_over: Vec<(&'a Expr, Reason)>,
    /// Each with its field's name, if it is about one.
    pub(crate) candidates: Vec<(&'a Expr, Prospect, String)>,
    /// The fields that are called like layers.
    pub(crate) called_fields: BTreeSet<String>,
    /// Whether a call was passed over that earlier releases took for a layer's.
    pub(crate) has_lookalike: bool,
    /// The marked statements.
    pub(crate) marks: Vec<(Position<'a>, Mark<'a>)>,
    pub(crate) errors: Vec<syn::Error>,
}

impl Findings<'_> {
    /// Whether it has neither a site nor a mark.
    pub(crate) fn is_empty(&self) -> bool {
        self.sites.is_empty() && self.marks.is_empty()
    }

    /// Whether it has a mark, or a site that a policy applies to. None applies to a loss.
    pub(crate) fn takes_options(&self) -> bool {
        !self.marks.is_empty() || self.sites.iter().any(|site| site.kind != Kind::Loss)
    }

    /// Whether it has a site other than tiles and losses, which come on top of the others.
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
    /// The place before the first statement that is not an item.
    pub(crate) fn top_of(block: &'a Block) -> Self {
        let is_item = |statement: &&syn::Stmt| matches!(statement, syn::Stmt::Item(_));
        let items = block.stmts.iter().take_while(is_item).count();
        let index = items.min(block.stmts.len().saturating_sub(1));
        Self { block, index }
    }
}
