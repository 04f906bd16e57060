//! Picks the saved values that are compared on an accelerator.
//!
//! Reading every saved value twice more would cost an accelerator several percent, so only the
//! [last ones](crate::plan::coverage) get a fingerprint. But that must be taken when forward is done
//! with the value, and only backward shows which ones were last. So each backward tells the site,
//! and later steps go by that. They know a value by its region's turn and by the operators that ran
//! before it there. A value that no backward has seen is always compared.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::tape::Tape;
use crate::op::Operator;
use crate::base::site::SiteInfo;
use crate::graph::{OpId, ValueId};
use crate::plan::coverage::{Link, last_values};

/// What one tape's backward has to tell its sites.
#[derive(Default)]
pub(crate) struct Coverage {
    /// The operators on accelerators, in order.
    links: Vec<Link>,
    /// The saved values that can be compared.
    candidates: FxHashMap<ValueId, Candidate>,
    replayed: FxHashSet<OpId>,
    /// Their saved tensors got the storage itself, because something else holds it.
    held: FxHashSet<ValueId>,
}

struct Candidate {
    site: &'static SiteInfo,
    path: Path,
}

/// A hash of what a region has done so far.
#[derive(Clone, Copy)]
pub(super) struct Path(u64);

impl Path {
    pub(super) fn of_turn(turn: usize) -> Self {
        Self(FxBuildHasher.hash_one(turn))
    }

    fn then(self, event: &str) -> Self {
        Self(FxBuildHasher.hash_one((self.0, event)))
    }
}

impl Coverage {
    pub(crate) fn note_replayed(&mut self, op: OpId) {
        if !self.links.is_empty() {
            self.replayed.insert(op);
        }
    }

    pub(crate) fn note_held(&mut self, value: ValueId) {
        if self.candidates.contains_key(&value) {
            self.held.insert(value);
        }
    }
}

impl Tape {
    pub(super) fn add_link(&mut self, operator: &Operator, link: Link) {
        let region = self.region();
        region.path = region.path.then(operator.name);
        self.coverage.links.push(link);
    }

    /// Whether a value that autograd saves on an accelerator may be among the last ones.
    pub(super) fn may_be_last(&mut self, value: ValueId) -> bool {
        // No operator makes it, so no link leads to it.
        if self.graph.values[value].producer.is_none() {
            return true;
        }
        let region = self.region();
        region.path = region.path.then("saved");
        let (site, path) = (region.account.site(), region.path);
        let candidates = &mut self.coverage.candidates;
        let known = candidates.entry(value).or_insert(Candidate { site, path });
        known.site.may_be_last(known.path.0)
    }

    /// Tells the sites which values were last, if anything has been replayed.
    pub(crate) fn learn_last_values(&mut self) {
        let Coverage {
            links,
            candidates,
            replayed,
            held,
        } = &self.coverage;
        if !self.has_met_backward || self.is_recording() {
            return;
        }
        let is_comparable = |value| candidates.contains_key(&value) && !held.contains(&value);
        let of_this_step = links.iter().filter(|link| replayed.contains(&link.op));
        let mut last = FxHashSet::from_iter(last_values(&self.graph, of_this_step, is_comparable));
        // A later step may have to replay what a `peak` or a budget could keep in this one.
        last.extend(last_values(&self.graph, links.iter(), is_comparable));
        for (value, Candidate { site, path }) in candidates {
            site.note_saved_value(path.0, last.contains(value));
        }
        self.coverage = Coverage::default();
    }
}

impl Drop for Tape {
    /// Autograd drops most tapes before their backward has ended.
    fn drop(&mut self) {
        self.learn_last_values();
    }
}
