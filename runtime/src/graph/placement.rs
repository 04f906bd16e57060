//! Which turns become regions, and which of the values that pass between regions are replayed.

use tch_checkpoint_policy::{Group, Keep, Policy};

use super::ids::SpanId;
use super::spans::Spans;
use crate::base::site::SiteId;

/// One series of turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Run {
    /// One execution of a loop, by a number that no other has.
    Loop(u64),
    /// The calls of a whole method since the last backward.
    Calls(SiteId),
    /// All the regions of one forward that have a `peak`.
    UnderPeak,
    /// The pieces into which one call is cut, such as its tiles.
    Pieces,
}

/// A turn's place in its run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Position {
    pub(crate) run: Run,
    pub(crate) index: usize,
    /// How many turns the run has, if that is known.
    pub(crate) depth: Option<usize>,
}

/// One of several stretches of code that make up one region, such as the layers that a builder adds
/// to a `Sequential` in one round of its loop.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Part {
    pub(crate) run: Run,
    /// The region's index in the run.
    pub(crate) region: usize,
    /// A number that grows from each part of the region to the next.
    pub(crate) order: usize,
}

impl Part {
    pub(crate) fn follows(self, last: Self) -> bool {
        self.run == last.run && self.region == last.region && self.order > last.order
    }
}

/// Regions that follow each other and have the same id make one group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct GroupId {
    run: Run,
    number: usize,
}

impl GroupId {
    /// A `peak` chooses its own cuts, so its regions make one group and hold no value between them.
    /// But a value must be held to be split over ranks, so that option leaves the regions apart.
    pub(crate) fn of_peak(policy: &Policy) -> Option<Self> {
        if policy.peak.is_none() || policy.distributes() {
            return None;
        }
        Some(Self {
            run: Run::UnderPeak,
            number: 0,
        })
    }
}

impl Position {
    /// The position of each piece of a call. `every`, `first` and `group` do not count pieces.
    pub(crate) const PIECE: Self = Self {
        run: Run::Pieces,
        index: 0,
        depth: None,
    };

    /// Whether `every` and `first` make this turn a region.
    pub(crate) fn is_picked_by(self, policy: &Policy) -> bool {
        let number = self.index + 1;
        number.is_multiple_of(policy.every.unwrap_or(1))
            && number <= policy.first.unwrap_or(usize::MAX)
    }

    pub(crate) fn group(self, policy: &Policy) -> Option<GroupId> {
        if !policy.groups() {
            return None;
        }
        let number = match (policy.group?, self.depth) {
            (Group::Layers(size), _) => self.index / size,
            (_, Some(depth)) => {
                let regions = depth.min(policy.first.unwrap_or(depth));
                self.index / regions.isqrt().max(1)
            }
            // Groups of 1, 3, 5, ... layers need no depth, and their count is its square root too.
            (_, None) => self.index.isqrt(),
        };
        Some(GroupId {
            run: self.run,
            number,
        })
    }
}

/// The policy of a region inside another, unless that is just its `own`.
///
/// It takes the outer region's options that count no layers, wherever it has none of its own.
pub(crate) fn inherit(outer: &Policy, own: &Policy) -> Option<Policy> {
    let mut inherited = Policy::new();
    inherited.keep.clone_from(&outer.keep);
    inherited.offload = outer.offload;
    inherited.budget = outer.budget;
    inherited.peak = outer.peak;
    inherited.tile = outer.tile;
    inherited.distribute_saved_activations = outer.distribute_saved_activations;
    if inherited == Policy::new() {
        return None;
    }
    Some(inherited.overridden_by(own))
}

/// How a region gets a value back that another region made.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Crossing {
    Hold,
    /// The value is replayed, and stays for its reader for as long as backward is within this span.
    Replay(SpanId),
}

/// Decides that for a value which `maker` made and `reader`, whose policy is given, reads.
///
/// The rule is that no operator is replayed twice unless an option asks for it.
pub(crate) fn crossing(spans: &Spans, maker: SpanId, reader: SpanId, policy: &Policy) -> Crossing {
    if policy.keep == Some(Keep::All) {
        return Crossing::Hold;
    }
    let Some(ancestor) = spans.common_ancestor(maker, reader) else {
        return Crossing::Hold;
    };
    // An outer region's value is replayed once in any case.
    if ancestor == maker {
        return Crossing::Replay(ancestor);
    }
    // A `peak` keeps an inner region's result while there is room, which is better than holding it.
    if ancestor == reader && policy.peak.is_some() && !policy.distributes() {
        return Crossing::Replay(ancestor);
    }
    match spans.groups_around(ancestor).next() {
        Some(group) => Crossing::Replay(group),
        None => Crossing::Hold,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::dataflow::Graph;
    use crate::graph::spans::SpanKind;

    #[test]
    fn only_an_outer_region_or_a_group_replays_what_crosses() {
        let mut graph = Graph::default();
        let outer = graph.begin_span(None, SpanKind::Region);
        let [first, second] = [(); 2].map(|()| graph.begin_span(Some(outer), SpanKind::Region));
        let group = graph.begin_span(Some(outer), SpanKind::Group);
        let [third, fourth] = [(); 2].map(|()| graph.begin_span(Some(group), SpanKind::Region));
        let part = graph.begin_span(Some(fourth), SpanKind::Region);
        let next = graph.begin_span(None, SpanKind::Region);
        for (maker, reader, expected) in [
            (outer, first, Crossing::Replay(outer)),
            (outer, part, Crossing::Replay(outer)),
            (first, second, Crossing::Hold),
            (second, outer, Crossing::Hold),
            (second, third, Crossing::Hold),
            (third, fourth, Crossing::Replay(group)),
            (part, fourth, Crossing::Replay(group)),
            (fourth, next, Crossing::Hold),
        ] {
            let crossing = |policy| crossing(&graph.spans, maker, reader, &policy);
            assert_eq!(crossing(Policy::new()), expected);
            assert_eq!(crossing(Policy::new().keep(Keep::All)), Crossing::Hold);
        }
    }

    #[test]
    fn a_peak_may_replay_an_inner_regions_result() {
        let mut graph = Graph::default();
        let outer = graph.begin_span(None, SpanKind::Region);
        let tile = graph.begin_span(Some(outer), SpanKind::Region);
        let policy = Policy::new().peak(tch_checkpoint_policy::Peak::Auto);
        let crossing = crossing(&graph.spans, tile, outer, &policy);
        assert_eq!(crossing, Crossing::Replay(outer));
    }

    #[test]
    fn groups_of_unknown_depth_grow_by_two() {
        let policy = Policy::new().group(Group::Sqrt);
        let group = |index| {
            let (run, depth) = (Run::Loop(0), None);
            Position { run, index, depth }
                .group(&policy)
                .unwrap()
                .number
        };
        assert_eq!(
            Vec::from_iter((0..9).map(group)),
            [0, 1, 1, 1, 2, 2, 2, 2, 2]
        );
    }
}
