//! What forward does to find the writes that it cannot see.
//!
//! A gradient depends on forward only through the tensors that autograd saved, and the plain run gets
//! each of those as its last owner left it. So a region keeps a saved value alive until the user's
//! code has let go of it, and takes its fingerprint then. If replay matches that, the gradient is
//! the plain run's, whatever was written before. If not, backward fails.
//!
//! A region that is checked in full can mend such a write instead. It takes a checksum of each value
//! as it is made, and verifies that wherever the value is used. A value that has changed is held.

use std::cell::Cell;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use tch_checkpoint_bridge::Storage;

use super::tape::{Source, Tape};
use crate::base::error::Result;
use crate::base::site::Check;
use crate::base::waiting::Waiting;
use crate::graph::ValueId;
use crate::storage::tracked::{TrackedStorage, StorageVersion};
use crate::storage::fingerprint::{Fingerprint, Likeness, Tolerance};
use crate::storage::account::Column;
use crate::storage::owned::OwnedStorage;

/// What a value's replay is compared with.
pub(crate) enum Expected {
    /// A saved value, as forward left it.
    Routine(Fingerprint),
    Full(Box<FullCheck>),
}

/// Any value of a region that is checked in full.
pub(crate) struct FullCheck {
    pub(crate) exact: Fingerprint,
    /// On an accelerator, this tells whether a difference is one of rounding.
    pub(crate) tolerant: Option<Fingerprint>,
    /// How its last replay compared.
    pub(crate) found: Cell<Likeness>,
}

/// The storages that are looked at once more, when the user's code has let go of them.
#[derive(Default)]
pub(super) struct Watched {
    held: Waiting<Arc<TrackedStorage>>,
    /// Each is kept alive until then. A later step may save what this one only made, when more of
    /// the model needs gradients.
    made: Waiting<(Arc<TrackedStorage>, Arc<OwnedStorage>)>,
    saved: Waiting<WatchedValue>,
    /// The values in `saved`.
    saved_values: FxHashSet<ValueId>,
}

struct WatchedValue {
    value: ValueId,
    moment: StorageVersion,
    stored: Arc<OwnedStorage>,
}

impl Tape {
    /// Takes a checksum of a storage that has a slot, if the region is checked in full.
    pub(super) fn checksum(&mut self, storage: &Storage) -> Result<Option<Fingerprint>> {
        if !self.region().check.is_full() {
            return Ok(None);
        }
        let account = self.region().account.clone();
        let slot = self.slot(storage.id());
        let buffer = slot.moment.buffer.clone();
        let checksum = buffer.checksum(storage, &account)?;
        if !std::mem::replace(&mut slot.is_watched, true) {
            let stored = buffer.own(storage, &account, Column::Kept);
            self.watched.made.push((buffer, stored));
        }
        Ok(Some(checksum))
    }

    /// The same, for a storage with a new value, whose replay must then match.
    pub(super) fn check_value(&mut self, storage: &Storage, value: ValueId) -> Result<()> {
        if let Some(exact) = self.checksum(storage)?
            && self.is_comparable(value)
            && !self.expected.contains_key(&value)
        {
            let mut tolerant = None;
            if !storage.device().is_cpu() {
                tolerant = Some(Fingerprint::of(storage, self.rounding(value))?);
            }
            let check = FullCheck {
                exact,
                tolerant,
                found: Cell::new(Likeness::Same),
            };
            self.expected.insert(value, Expected::Full(Box::new(check)));
        }
        Ok(())
    }

    pub(super) fn watch_held(&mut self, buffer: &Arc<TrackedStorage>, storage: &Storage) -> Result<()> {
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

    /// Sees to it that a value which autograd saves gets its fingerprint.
    pub(super) fn watch_saved(&mut self, storage: &Storage, value: ValueId) -> Result<()> {
        if self.region().check == Check::Nothing {
            return Ok(());
        }
        self.check_value(storage, value)?;
        let is_compared =
            self.is_comparable(value) && (storage.device().is_cpu() || self.may_be_last(value));
        if is_compared || self.region().check.is_full() {
            self.watch_value(storage, value);
        }
        Ok(())
    }

    /// A saved value that has outlived its region is read again, so forward is not done with it.
    pub(super) fn watch_again(&mut self, storage: &Storage, value: ValueId) {
        if self.expected.contains_key(&value) {
            self.watch_value(storage, value);
        }
    }

    fn watch_value(&mut self, storage: &Storage, value: ValueId) {
        if self.watched.saved_values.insert(value) {
            let moment = self.slot(storage.id()).moment.clone();
            let account = &self.region().account;
            let stored = moment.buffer.own(storage, account, Column::Kept);
            self.watched.saved.push(WatchedValue {
                value,
                moment,
                stored,
            });
        }
    }

    /// Whether replay must give all of a value's bytes again.
    fn is_comparable(&self, value: ValueId) -> bool {
        match &self.sources[value] {
            Source::Replay(replayable) => !replayable.has_gaps,
            Source::Mask(_) | Source::Zeros(_) => true,
            Source::Held(_) | Source::Split(_) | Source::Blank(_) | Source::Unneeded => false,
        }
    }

    /// How far a value's replay may be off, where kernels do not repeat themselves.
    pub(crate) fn rounding(&self, value: ValueId) -> Tolerance {
        match &self.sources[value] {
            Source::Replay(replayable) => Tolerance::Rounding {
                kind: replayable.kind,
                precision: replayable.precision,
            },
            _ => Tolerance::Exact,
        }
    }

    /// Forward is done with a saved value, whose bytes are now those that the plain run would use.
    fn take_fingerprint(&mut self, watched: &WatchedValue) -> Result<()> {
        let value = watched.value;
        // A full check has taken its checksum already, and can still mend a write.
        let has_checksum = matches!(self.expected.get(&value), Some(Expected::Full(_)));
        if has_checksum || !self.is_comparable(value) {
            return watched.moment.buffer.verify();
        }
        let made = &self.graph.values[value];
        if made.saved == 0 {
            return Ok(());
        }
        // If it has been written, its saved tensors stand for the new value or get the storage.
        let storage = watched.moment.storage();
        let Some(storage) = storage.filter(|storage| storage.bytes() == made.bytes) else {
            return Ok(());
        };
        let tolerance = if storage.device().is_cpu() {
            Tolerance::Exact
        } else {
            self.rounding(value)
        };
        let take = || Fingerprint::without_waiting(&storage, tolerance);
        let fingerprint = match made.producer.and_then(|op| self.calls[op].as_ref()?.stream) {
            Some(stream) => stream.scope(take)??,
            None => take()?,
        };
        self.expected.insert(value, Expected::Routine(fingerprint));
        Ok(())
    }

    /// Lets go of each storage that has no other owner, so that a check adds no memory.
    pub(super) fn poll_watched(&mut self) {
        // If one cannot be looked at now, it is tried again.
        let is_done = |buffer: &Arc<TrackedStorage>| {
            !buffer.stored().is_some_and(|stored| stored.is_shared()) && buffer.verify().is_ok()
        };
        self.watched.held.poll(is_done);
        self.watched.made.poll(|(buffer, _)| is_done(buffer));
        let mut saved = std::mem::take(&mut self.watched.saved);
        saved.poll(|watched| {
            let is_done = !watched.stored.is_shared() && self.take_fingerprint(watched).is_ok();
            if is_done {
                self.watched.saved_values.remove(&watched.value);
            }
            is_done
        });
        self.watched.saved = saved;
    }

    /// Looks at the storages that are left, and lets go of them.
    ///
    /// The end of a region cannot return an error. A device that fails here fails the next operator.
    pub(super) fn release_watched(&mut self, keeps_saved: bool) {
        for (buffer, _stored) in self.watched.made.drain() {
            buffer.verify().ok();
        }
        if keeps_saved {
            return;
        }
        let mut saved = std::mem::take(&mut self.watched.saved);
        for watched in saved.drain() {
            self.take_fingerprint(&watched).ok();
            self.watched.saved_values.remove(&watched.value);
        }
        self.watched.saved = saved;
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
