//! Which turns become regions, and which of the values that pass between regions are replayed.

use tch_checkpoint_policy::{Group, Keep, Policy};

use crate::base::site::SiteId;
use crate::graph::{Kind, SpanId, Spans};

/// One series of turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Run {
    /// One execution of a loop.
    Loop(u64),
    /// A whole method's calls since the last backward.
    Calls(SiteId),
    /// All the regions of a forward that have a `peak`.
    Bounded,
    /// The tiles of one call.
    Tiles,
}

/// A layer's place in a run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Position {
    pub(crate) run: Run,
    pub(crate) index: usize,
    pub(crate) depth: Option<usize>,
}

/// One of several stretches of code that make one region, such as the layers of a builder's round.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Part {
    /// The run, and the region's number in it.
    pub(crate) of: (Run, usize),
    /// It grows from each part to the next.
    pub(crate) order: usize,
}

impl Part {
    pub(crate) fn follows(self, last: Self) -> bool {
        self.of == last.of && self.order > last.order
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct GroupId(Run, usize);

impl GroupId {
    /// A `peak` chooses its own cuts, so it holds no boundary unless that is to be moved or split.
    pub(crate) fn of_peak(policy: &Policy) -> Option<Self> {
        (policy.peak.is_some() && !policy.offloads() && !policy.distributes())
            .then_some(Self(Run::Bounded, 0))
    }
}

impl Position {
    pub(crate) fn is_picked_by(self, policy: &Policy) -> bool {
        let number = self.index + 1;
        number.is_multiple_of(policy.every.unwrap_or(1))
            && number <= policy.first.unwrap_or(usize::MAX)
    }

    pub(crate) fn group(self, policy: &Policy) -> Option<GroupId> {
        let index = match (policy.group.filter(|_| policy.groups())?, self.depth) {
            (Group::Layers(size), _) => self.index / size,
            (_, Some(depth)) => {
                self.index / depth.min(policy.first.unwrap_or(depth)).isqrt().max(1)
            }
            // Groups of 1, 3, 5, ... layers need no depth, and there are as many.
            (_, None) => self.index.isqrt(),
        };
        Some(GroupId(self.run, index))
    }
}

/// A nested region takes the outer one's options that count no layers, unless it has its own.
pub(crate) fn inherit(outer: &Policy, own: &Policy) -> Option<Policy> {
    let mut inherited = Policy::new();
    inherited.keep.clone_from(&outer.keep);
    inherited.offload = outer.offload;
    inherited.budget = outer.budget;
    inherited.peak = outer.peak;
    inherited.tile = outer.tile;
    inherited.distribute_saved_activations = outer.distribute_saved_activations;
    (inherited != Policy::new()).then(|| inherited.overridden_by(own))
}

/// How a region gets back a value that another one made.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Crossing {
    Hold,
    /// Once replayed, it stays for its reader for as long as backward is within this span.
    Replay(SpanId),
}

/// An outer region's value is replayed once in any case, and a group asks for a second replay.
/// Everywhere else, a replay would be one more than the policy asked for.
pub(crate) fn crossing(spans: &Spans, maker: SpanId, reader: SpanId, policy: &Policy) -> Crossing {
    let scope = match spans.around(maker, reader) {
        _ if policy.keep == Some(Keep::All) => None,
        Some(outer) if outer == maker => Some(outer),
        // A `peak` keeps it while there is room. Held, tiles' results would be offloaded too.
        Some(outer) if outer == reader && policy.peak.is_some() && !policy.distributes() => {
            Some(outer)
        }
        Some(outer) => (spans.ancestry(outer)).find(|span| spans[*span].kind == Kind::Group),
        None => None,
    };
    scope.map_or(Crossing::Hold, Crossing::Replay)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::Graph;

    #[test]
    fn only_an_outer_region_or_a_group_replays_what_crosses() {
        let mut graph = Graph::default();
        let outer = graph.begin_span(None, Kind::Region);
        let [first, second] = [(); 2].map(|()| graph.begin_span(Some(outer), Kind::Region));
        let group = graph.begin_span(Some(outer), Kind::Group);
        let [third, fourth] = [(); 2].map(|()| graph.begin_span(Some(group), Kind::Region));
        let part = graph.begin_span(Some(fourth), Kind::Region);
        let next = graph.begin_span(None, Kind::Region);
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
        let outer = graph.begin_span(None, Kind::Region);
        let tile = graph.begin_span(Some(outer), Kind::Region);
        let policy = Policy::new().peak(tch_checkpoint_policy::Peak::Auto);
        let crossing = crossing(&graph.spans, tile, outer, &policy);
        assert_eq!(crossing, Crossing::Replay(outer));
    }

    #[test]
    fn groups_of_unknown_depth_grow_by_two() {
        let policy = Policy::new().group(Group::Sqrt);
        let group = |index| {
            let (run, depth) = (Run::Loop(0), None);
            Position { run, index, depth }.group(&policy).unwrap().1
        };
        assert_eq!(
            Vec::from_iter((0..9).map(group)),
            [0, 1, 1, 1, 2, 2, 2, 2, 2]
        );
    }
}
