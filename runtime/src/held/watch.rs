//! Notices that a storage was changed in place.

use smallvec::SmallVec;
use tch_checkpoint_bridge::Version;

/// The version counters of the tensors seen on one storage, each with the count that it had.
#[derive(Clone, Default)]
pub(crate) struct Watch(SmallVec<[(Version, u32); 1]>);

impl Watch {
    pub(crate) fn add(&mut self, version: &Version) {
        if !self.has(version) {
            self.0.push((version.clone(), version.current()));
        }
    }

    pub(crate) fn extend(&mut self, other: &Self) {
        for (version, _) in &other.0 {
            self.add(version);
        }
    }

    pub(crate) fn has(&self, version: &Version) -> bool {
        self.0.iter().any(|(known, _)| known.is(version))
    }

    pub(crate) fn is_unchanged(&self) -> bool {
        self.0
            .iter()
            .all(|(version, count)| version.current() == *count)
    }

    /// Accepts the changes so far, which the caller has accounted for.
    pub(crate) fn settle(&mut self) {
        for (version, count) in &mut self.0 {
            *count = version.current();
        }
    }
}
