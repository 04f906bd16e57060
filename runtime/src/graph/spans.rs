//! The regions and groups of a graph, which nest as a tree.

use std::ops::{Index, IndexMut};

use index_vec::{IndexVec, define_index_type};

use super::{OpId, SavedId, ValueId};

define_index_type!(
    /// Spans are numbered as they begin, so a parent comes before its children.
    pub(crate) struct SpanId = u32;
);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Region,
    /// A run of regions, with no operators of its own.
    Group,
}

pub(crate) struct Span {
    pub(crate) parent: Option<SpanId>,
    pub(crate) kind: Kind,
    /// What autograd saved before this belongs to earlier spans.
    pub(crate) start: SavedId,
    /// Its own, without those of its children.
    pub(crate) ops: Vec<OpId>,
    pub(crate) saved: Vec<SavedId>,
    /// The replayed values that pass from one region to another within it.
    pub(crate) imports: Vec<Import>,
}

#[derive(Clone, Copy)]
pub(crate) struct Import {
    pub(crate) value: ValueId,
    pub(crate) reader: SpanId,
}

#[derive(Default)]
pub(crate) struct Spans(IndexVec<SpanId, Span>);

impl Spans {
    pub(super) fn begin(&mut self, parent: Option<SpanId>, kind: Kind, start: SavedId) -> SpanId {
        self.0.push(Span {
            parent,
            kind,
            start,
            ops: Vec::new(),
            saved: Vec::new(),
            imports: Vec::new(),
        })
    }

    /// The span, and then those around it.
    pub(crate) fn ancestry(&self, span: SpanId) -> impl Iterator<Item = SpanId> {
        std::iter::successors(Some(span), |span| self[*span].parent)
    }

    /// Whether `inner` is `outer`, or lies within it.
    pub(crate) fn contains(&self, outer: SpanId, inner: SpanId) -> bool {
        self.ancestry(inner).any(|span| span == outer)
    }

    /// The innermost span that contains both.
    pub(crate) fn around(&self, mut one: SpanId, mut other: SpanId) -> Option<SpanId> {
        while one != other {
            let later = if one > other { &mut one } else { &mut other };
            *later = self[*later].parent?;
        }
        Some(one)
    }
}

impl Index<SpanId> for Spans {
    type Output = Span;

    fn index(&self, span: SpanId) -> &Span {
        &self.0[span]
    }
}

impl IndexMut<SpanId> for Spans {
    fn index_mut(&mut self, span: SpanId) -> &mut Span {
        &mut self.0[span]
    }
}
