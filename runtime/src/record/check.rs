//! What a checked region does to find the writes that it cannot see, while it can still mend them.
//!
//! It takes a checksum of each value, and verifies that wherever the value is used: by an operator,
//! or by autograd, which gets a saved tensor as its last owner left it.

use std::sync::Arc;

use tch_checkpoint_bridge::Storage;

use super::tape::{Source, Tape};
use crate::base::fault::Result;
use crate::base::site::Check;
use crate::base::waiting::Waiting;
use crate::graph::ValueId;
use crate::store::buffer::Buffer;
use crate::store::fingerprint::Fingerprint;
use crate::store::ledger::Column;
use crate::store::stored::Stored;

/// The storages that are verified once more, when the user's code has let go of them.
#[derive(Default)]
pub(super) struct Watched {
    held: Waiting<Arc<Buffer>>,
    /// Each is kept alive until then. A later step may save what this one only made, when more of
    /// the model needs gradients.
    made: Waiting<(Arc<Buffer>, Arc<Stored>)>,
    saved: Waiting<(Arc<Buffer>, Arc<Stored>)>,
}

impl Tape {
    /// Takes a checksum of a storage that has a slot, if the region is checked.
    pub(super) fn checksum(&mut self, storage: &Storage) -> Result<()> {
        if self.region().check.is_full() {
            let account = self.region().account.clone();
            let slot = self.slot(storage.id());
            let buffer = slot.moment.buffer.clone();
            buffer.checksum(storage, &account)?;
            if !std::mem::replace(&mut slot.is_watched, true) {
                let stored = buffer.own(storage, &account, Column::Kept);
                self.watched.made.push((buffer, stored));
            }
        }
        Ok(())
    }

    pub(super) fn watch_held(&mut self, buffer: &Arc<Buffer>, storage: &Storage) -> Result<()> {
        if self.region().check.is_full() && buffer.is_held() {
            buffer.checksum(storage, &self.region().account)?;
            self.watched.held.push(buffer.clone());
        }
        Ok(())
    }

    /// Autograd saves the innermost region's first tensor, which counts for those around it too.
    pub(super) fn note_first_saved(&mut self) {
        for region in &mut self.open {
            region.account.row.figures.lock().has_saved = true;
            if region.check == Check::OnceSaved {
                region.check = Check::Everything;
                region.account.site().note_step(true);
                (self.regions.entry(region.span)).and_modify(|it| it.is_checked = true);
            }
        }
    }

    /// Gives a saved value the fingerprint that its replay must match, if the check picks it.
    pub(super) fn watch_saved(&mut self, storage: &Storage, value: ValueId) -> Result<()> {
        let buffer = self.slot(storage.id()).moment.buffer.clone();
        let is_comparable = self.replayable(value).is_some_and(|value| !value.has_gaps);
        let region = self.region();
        let fingerprint = match region.check {
            Check::Everything | Check::Verify => {
                let checksum = buffer.checksum(storage, &region.account)?;
                let stored = buffer.own(storage, &region.account, Column::Kept);
                self.watched.saved.push((buffer, stored));
                checksum
            }
            Check::Sample(0) if is_comparable => {
                region.check = Check::Nothing;
                Fingerprint::without_waiting(storage)?
            }
            Check::Sample(skip) => {
                region.check = Check::Sample(skip.saturating_sub(1));
                return Ok(());
            }
            Check::Nothing | Check::OnceSaved => return Ok(()),
        };
        if let Some(value) = self.replayable(value).filter(|_| is_comparable) {
            value.fingerprint = Some(fingerprint);
        }
        Ok(())
    }

    /// A sample is compared once, however often its value is replayed.
    pub(crate) fn forget_sample(&mut self, value: ValueId) {
        if let Source::Replay(replayable) = &mut self.sources[value] {
            let span = self.graph.values[value].span;
            (replayable.fingerprint).take_if(|_| !self.regions[&span].is_checked);
        }
    }

    /// Lets go of each storage that has no other owner, so that a check adds no memory.
    pub(super) fn poll_watched(&mut self) {
        // If one cannot be verified now, it is tried again.
        let is_done = |buffer: &Arc<Buffer>| {
            !buffer.stored().is_some_and(|stored| stored.is_shared()) && buffer.verify().is_ok()
        };
        self.watched.held.poll(is_done);
        self.watched.made.poll(|(buffer, _)| is_done(buffer));
        self.watched.saved.poll(|(buffer, _)| is_done(buffer));
    }

    /// Verifies the storages that are left, and lets go of them.
    pub(super) fn release_watched(&mut self, keeps_saved: bool) {
        let Watched { made, saved, .. } = &mut self.watched;
        let saved = (!keeps_saved).then(|| saved.drain()).into_iter().flatten();
        // After a failure, replay's own comparison is still to come.
        (made.drain().chain(saved)).for_each(|(buffer, _)| drop(buffer.verify()));
    }

    /// Verifies all that backward will take as it is.
    pub(super) fn finish_checks(&mut self) {
        self.release_watched(false);
        let alive = self.sources.iter().filter_map(|source| match source {
            Source::Replay(replayable) => Some(replayable.moment.as_ref()?.buffer.clone()),
            Source::Split(split) => Some(split.share.moment.buffer.clone()),
            _ => None,
        });
        if self.regions.values().any(|region| region.is_checked) {
            (self.watched.held.drain().chain(alive)).for_each(|buffer| drop(buffer.verify()));
        }
    }
}
