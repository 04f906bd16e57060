//! The regions and groups of a graph, which nest as a tree. A span is either of the two.

use std::ops::{Index, IndexMut};

use index_vec::IndexVec;

use super::ids::{OpId, SavedId, SpanId, ValueId};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SpanKind {
    Region,
    /// A run of regions, which has no operators of its own.
    Group,
}

pub(crate) struct Span {
    pub(crate) parent: Option<SpanId>,
    pub(crate) kind: SpanKind,
    /// The tensors that autograd saved before this one belong to earlier spans.
    pub(crate) first_saved: SavedId,
    /// The span's own operators, without those of the spans inside it.
    pub(crate) ops: Vec<OpId>,
    /// The span's own saved tensors, likewise.
    pub(crate) saved: Vec<SavedId>,
    /// The replayed values that pass from one region to another within this span.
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
    pub(super) fn begin(
        &mut self,
        parent: Option<SpanId>,
        kind: SpanKind,
        first_saved: SavedId,
    ) -> SpanId {
        self.0.push(Span {
            parent,
            kind,
            first_saved,
            ops: Vec::new(),
            saved: Vec::new(),
            imports: Vec::new(),
        })
    }

    /// The span itself, and then the spans around it from the inside out.
    pub(crate) fn ancestry(&self, span: SpanId) -> impl Iterator<Item = SpanId> {
        std::iter::successors(Some(span), |span| self[*span].parent)
    }

    /// The groups in the span's [ancestry](Self::ancestry).
    pub(crate) fn groups_around(&self, span: SpanId) -> impl Iterator<Item = SpanId> {
        self.ancestry(span)
            .filter(|span| self[*span].kind == SpanKind::Group)
    }

    /// Whether `inner` is `outer`, or lies within it.
    pub(crate) fn contains(&self, outer: SpanId, inner: SpanId) -> bool {
        self.ancestry(inner).any(|span| span == outer)
    }

    /// The innermost span that contains both.
    pub(crate) fn common_ancestor(&self, mut one: SpanId, mut other: SpanId) -> Option<SpanId> {
        // A parent has a lower id than its children, so the higher id cannot be the ancestor.
        while one != other {
            if one > other {
                one = self[one].parent?;
            } else {
                other = self[other].parent?;
            }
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

#[test]
fn spans_nest_as_a_tree() {
    let mut spans = Spans::default();
    let mut begin = |parent, kind| spans.begin(parent, kind, SavedId::new(0));
    let group = begin(None, SpanKind::Group);
    let first = begin(Some(group), SpanKind::Region);
    let inner = begin(Some(first), SpanKind::Region);
    let second = begin(Some(group), SpanKind::Region);
    let apart = begin(None, SpanKind::Region);

    assert_eq!(Vec::from_iter(spans.ancestry(inner)), [inner, first, group]);
    assert_eq!(Vec::from_iter(spans.groups_around(inner)), [group]);
    assert!(spans.contains(group, inner) && !spans.contains(second, inner));
    assert_eq!(spans.common_ancestor(inner, second), Some(group));
    assert_eq!(spans.common_ancestor(first, inner), Some(first));
    assert_eq!(spans.common_ancestor(inner, apart), None);
}
