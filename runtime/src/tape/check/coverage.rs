//! Picks the saved values that are compared on an accelerator.
//!
//! Reading every saved value twice more would cost an accelerator several percent, so only the
//! [last ones](crate::graph::coverage) get a fingerprint. But that must be taken when forward is done
//! with the value, and only backward shows which ones were last. So each backward tells the site,
//! and later steps go by that. They know a value by its region's turn and by the operators that ran
//! before it there. A value that no backward has seen is always compared.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::base::site::SiteInfo;
use crate::graph::coverage::{Link, last_values};
use crate::graph::{Graph, OpId, ValueId};

/// What one tape's backward has to tell its sites.
#[derive(Default)]
pub(crate) struct Coverage {
    /// The operators on accelerators, in order.
    links: Vec<Link>,
    /// The saved values that can be compared.
    candidates: FxHashMap<ValueId, Candidate>,
    replayed: FxHashSet<OpId>,
    /// The saved tensors of these values got the storage itself, because something else holds it.
    held: FxHashSet<ValueId>,
    /// Backward has asked for one of the tape's saved tensors.
    has_met_backward: bool,
}

struct Candidate {
    site: &'static SiteInfo,
    path: Path,
}

/// A hash of what a region has done so far, which is the same in each step.
#[derive(Clone, Copy)]
pub(crate) struct Path(u64);

impl Path {
    pub(crate) fn of_turn(turn: usize) -> Self {
        Self(FxBuildHasher.hash_one(turn))
    }

    fn extend(&mut self, event: &str) {
        self.0 = FxBuildHasher.hash_one((self.0, event));
    }
}

impl Coverage {
    pub(crate) fn add_operator(&mut self, path: &mut Path, name: &str, link: Link) {
        path.extend(name);
        self.links.push(link);
    }

    /// Notes a value that autograd saves, and says whether it may be among the last ones.
    pub(super) fn add_saved(
        &mut self,
        path: &mut Path,
        site: &'static SiteInfo,
        value: ValueId,
    ) -> bool {
        path.extend("saved");
        let candidate = self
            .candidates
            .entry(value)
            .or_insert(Candidate { site, path: *path });
        candidate.site.checks.may_be_last(candidate.path.0)
    }

    /// Backward has asked for a saved tensor. `held` is its value, if that needed no replay.
    pub(crate) fn note_unpacked(&mut self, held: Option<ValueId>) {
        self.has_met_backward = true;
        if let Some(value) = held
            && self.candidates.contains_key(&value)
        {
            self.held.insert(value);
        }
    }

    pub(crate) fn note_replayed(&mut self, op: OpId) {
        if !self.links.is_empty() {
            self.replayed.insert(op);
        }
    }

    /// Tells the sites which values were last, if a backward has shown that.
    pub(crate) fn tell_sites(&mut self, graph: &Graph) {
        if !self.has_met_backward {
            return;
        }
        let is_comparable =
            |value| self.candidates.contains_key(&value) && !self.held.contains(&value);
        let replayed = self
            .links
            .iter()
            .filter(|link| self.replayed.contains(&link.op));
        let mut last = FxHashSet::from_iter(last_values(graph, replayed, is_comparable));
        // A later step may have to replay what a `peak` or a budget could keep in this one.
        last.extend(last_values(graph, self.links.iter(), is_comparable));
        for (value, Candidate { site, path }) in &self.candidates {
            site.checks.note_saved_value(path.0, last.contains(value));
        }
        *self = Self::default();
    }
}
