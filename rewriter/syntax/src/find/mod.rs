//! The site finder.
//!
//! It reads one function at a time and nothing around it, because that is all an attribute sees.

mod calls;
mod facts;
mod flow;
mod function;
mod loops;
mod marks;
mod regions;
mod walk;

use std::collections::BTreeSet;
use std::fmt;

use proc_macro2::Span;
use syn::{Block, Expr, Pat};

use crate::options::Options;

pub(crate) use calls::{Call, spine};
pub(crate) use function::{Function, Request, no_forward_code, survey};
pub(crate) use marks::Mark;

/// What a site wraps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A loop that calls layers.
    Loop,
    /// A loop that adds layers to a `Sequential`.
    Builder,
    /// One call of one layer.
    Call,
    /// The call of a field named in `modules`.
    Module,
    /// A whole forward method.
    Whole,
}

/// Why a loop is no site. Where several reasons hold, the later one is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    /// It calls no layer.
    NoLayerCall,
    /// It makes layers.
    OnlyBuilds,
    /// It calls `apply` on something else than a tensor.
    NotATensor,
    /// It calls the same model each time round.
    SameModel,
    /// No code can be put where its turn would be counted.
    Unwrappable,
    /// A loop inside it is the site.
    HoldsSite,
    /// The options choose other code.
    NotSelected,
    /// It is checkpointed already.
    AlreadyWrapped,
    /// It is marked `skip`.
    Skipped,
    /// It may be suspended.
    Async,
    /// It is not written for tch.
    Foreign,
    /// It is part of a test.
    TestCode,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Loop => "loop",
            Self::Builder => "builder",
            Self::Call => "call",
            Self::Module => "module",
            Self::Whole => "whole",
        })
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoLayerCall => "it calls no layer",
            Self::OnlyBuilds => "it only builds layers",
            Self::NotATensor => "its `apply` is not called on a tensor",
            Self::SameModel => "it calls the same model each time, as over batches or time steps",
            Self::Unwrappable => "its layers cannot be counted here; write it as a `for` loop",
            Self::HoldsSite => "a loop inside it is the site",
            Self::NotSelected => "the options choose other code",
            Self::AlreadyWrapped => "it is checkpointed already",
            Self::Skipped => "it is marked `skip`",
            Self::Async => "it is async code, which may change threads inside a region",
            Self::Foreign => "it is not written for tch",
            Self::TestCode => "it is test code",
        })
    }
}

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
    Call(&'a Expr),
    Whole,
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
    Items(Items<'a>),
    /// A counter is declared at `before`, and advanced at the top of each of `bodies`.
    Counter {
        before: Position<'a>,
        bodies: Vec<&'a Block>,
    },
}

/// The header of a loop over an iterator.
#[derive(Clone, Copy)]
pub(crate) struct Items<'a> {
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
}

/// The place before a statement.
#[derive(Clone, Copy)]
pub(crate) struct Position<'a> {
    pub(crate) block: &'a Block,
    pub(crate) index: usize,
}

/// All that the finder has to say about one function.
#[derive(Default)]
pub(crate) struct Findings<'a> {
    pub(crate) sites: Vec<Site<'a>>,
    pub(crate) passed_over: Vec<(&'a Expr, Reason)>,
    /// The fields that are called like layers.
    pub(crate) called_fields: BTreeSet<String>,
    /// The marked statements.
    pub(crate) marks: Vec<(Position<'a>, Mark<'a>)>,
    pub(crate) errors: Vec<syn::Error>,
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
