//! Forward's half of the checks: it takes checksums, and looks at a storage once more when the user's
//! code has let go of it.

use std::cell::Cell;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use tch_checkpoint_bridge::{Storage, StorageId};

use super::coverage::Path;
use super::expected::{Expected, FullCheck};
use crate::base::error::Result;
use crate::base::poll_list::PollList;
use crate::base::site::check::{Check, is_filling_in_private};
use crate::graph::ValueId;
use crate::keep::Need;
use crate::keep::peak::make_room;
use crate::storage::account::Column;
use crate::storage::fingerprint::{Fingerprint, Likeness, Tolerance};
use crate::storage::owned::OwnedStorage;
use crate::storage::tracked::{StorageVersion, TrackedStorage};
use crate::tape::lasting::Tape;
use crate::tape::region::Region;
use crate::tape::source::Source;

/// The storages that wait for their last look.
#[derive(Default)]
pub(crate) struct Watcher {
    /// The saved values, whose fingerprint is taken at that look.
    saved: PollList<SavedValue>,
    saved_ids: FxHashSet<ValueId>,
    /// In a full check, all that the region made. A later step may save what this one only made, when
    /// more of the model needs gradients.
    made: PollList<MadeStorage>,
    made_ids: FxHashSet<StorageId>,
    /// In a full check, the storages that the tape holds.
    held: PollList<Arc<TrackedStorage>>,
}

struct SavedValue {
    value: ValueId,
    version: StorageVersion,
    /// This keeps the bytes alive until the look.
    owned: Arc<OwnedStorage>,
}

struct MadeStorage {
    tracked: Arc<TrackedStorage>,
    /// This keeps the bytes alive until the look.
    owned: Arc<OwnedStorage>,
}

/// A value, in the storage that has it now.
#[derive(Clone, Copy)]
pub(crate) struct LiveValue<'a> {
    pub(crate) value: ValueId,
    pub(crate) storage: &'a Storage,
    pub(crate) version: &'a StorageVersion,
}

impl Watcher {
    /// In a full check, takes a checksum of a storage, against which each later read verifies it.
    pub(crate) fn checksum(
        &mut self,
        region: &Region,
        storage: &Storage,
        tracked: &Arc<TrackedStorage>,
    ) -> Result<Option<Fingerprint>> {
        if !region.check.is_full() {
            return Ok(None);
        }
        make_room_for_fingerprint(storage);
        let checksum = tracked.checksum(storage, &region.account)?;
        if self.made_ids.insert(tracked.id) {
            self.made.push(MadeStorage {
                tracked: tracked.clone(),
                owned: tracked.own(storage, &region.account, Column::Kept),
            });
        }
        Ok(Some(checksum))
    }

    /// In a full check, takes a checksum of a new value, which its replay must match too.
    pub(crate) fn watch_made(
        &mut self,
        tape: &mut Tape,
        region: &Region,
        made: LiveValue<'_>,
    ) -> Result<()> {
        if is_filling_in_private() {
            return Ok(());
        }
        let Some(exact) = self.checksum(region, made.storage, &made.version.tracked)? else {
            return Ok(());
        };
        let source = &tape.sources[made.value];
        if !source.is_comparable() || tape.expected.contains_key(&made.value) {
            return Ok(());
        }
        let mut tolerant = None;
        if !made.storage.device().is_cpu() {
            tolerant = Some(Fingerprint::of(made.storage, source.rounding_tolerance())?);
        }
        let check = FullCheck {
            exact,
            tolerant,
            found: Cell::new(Likeness::Same),
        };
        tape.expected
            .insert(made.value, Expected::Full(Box::new(check)));
        Ok(())
    }

    /// In a full check, takes a checksum of a storage if the tape holds it.
    pub(crate) fn watch_held(
        &mut self,
        region: &Region,
        storage: &Storage,
        tracked: &Arc<TrackedStorage>,
    ) -> Result<()> {
        if region.check.is_full() && tracked.is_held() {
            make_room_for_fingerprint(storage);
            tracked.checksum(storage, &region.account)?;
            self.held.push(tracked.clone());
        }
        Ok(())
    }

    /// Sees to it that a value which autograd saves gets its fingerprint.
    pub(crate) fn watch_saved(
        &mut self,
        tape: &mut Tape,
        region: &Region,
        path: &mut Path,
        saved: LiveValue<'_>,
    ) -> Result<()> {
        if region.check == Check::Nothing {
            return Ok(());
        }
        self.watch_made(tape, region, saved)?;
        let mut is_compared = tape.sources[saved.value].is_comparable();
        // No later value covers one that no operator makes, so that is always compared.
        let has_producer = tape.graph.values[saved.value].producer.is_some();
        if is_compared && has_producer && !saved.storage.device().is_cpu() {
            is_compared = tape.coverage.add_saved(path, region.site(), saved.value);
        }
        if is_compared || region.check.is_full() {
            self.wait_for_last_owner(region, saved);
        }
        Ok(())
    }

    /// A saved value that has outlived its region is read again, so forward is not done with it.
    pub(crate) fn watch_again(&mut self, tape: &Tape, region: &Region, saved: LiveValue<'_>) {
        if tape.expected.contains_key(&saved.value) {
            self.wait_for_last_owner(region, saved);
        }
    }

    fn wait_for_last_owner(&mut self, region: &Region, saved: LiveValue<'_>) {
        if self.saved_ids.insert(saved.value) {
            let tracked = &saved.version.tracked;
            self.saved.push(SavedValue {
                value: saved.value,
                version: saved.version.clone(),
                owned: tracked.own(saved.storage, &region.account, Column::Kept),
            });
        }
    }

    /// Looks at each storage that has lost its other owners, and lets go of it. So a check adds no
    /// memory. If a look fails, it is tried again at the next poll.
    pub(crate) fn poll(&mut self, tape: &mut Tape) {
        self.held.poll(|tracked| {
            let has_other_owners = tracked
                .owned()
                .is_some_and(|owned| owned.has_other_owners());
            !has_other_owners && tracked.verify().is_ok()
        });
        self.made.poll(|made| {
            let is_done = !made.owned.has_other_owners() && made.tracked.verify().is_ok();
            if is_done {
                self.made_ids.remove(&made.tracked.id);
            }
            is_done
        });
        self.saved.poll(|saved| {
            let is_done = !saved.owned.has_other_owners() && take_fingerprint(tape, saved).is_ok();
            if is_done {
                self.saved_ids.remove(&saved.value);
            }
            is_done
        });
    }

    /// The outermost region has ended with this `check`. Looks at what is left, and lets go of it.
    ///
    /// The end of a region cannot return an error. A device that fails here fails the next operator.
    pub(crate) fn end_region(&mut self, tape: &mut Tape, check: Check) {
        for made in self.made.drain() {
            made.tracked.verify().ok();
            self.made_ids.remove(&made.tracked.id);
        }
        // `Verify` goes on watching the saved values, for writes that come after their region.
        if check == Check::Verify {
            return;
        }
        for saved in self.saved.drain() {
            take_fingerprint(tape, &saved).ok();
            self.saved_ids.remove(&saved.value);
        }
    }

    /// Verifies all that backward will take as it is, without a replay.
    pub(crate) fn end_forward(&mut self, tape: &mut Tape) {
        self.end_region(tape, Check::Routine);
        if !tape.regions.values().any(|region| region.check.is_full()) {
            return;
        }
        // Each region that holds a storage has listed it.
        let mut verified = FxHashSet::default();
        for tracked in self.held.drain() {
            if verified.insert(tracked.id) {
                tracked.verify().ok();
            }
        }
        for source in &tape.sources {
            let version = match source {
                Source::Deposited(deposited) => Some(&deposited.version),
                _ => source.live_version(),
            };
            if let Some(version) = version {
                version.tracked.verify().ok();
            }
        }
    }
}

/// An accelerator's allocator gives no notice, and adding up a storage takes a little memory.
pub(super) fn make_room_for_fingerprint(storage: &Storage) {
    let device = storage.device();
    if !device.is_cpu() {
        let most = Fingerprint::working_bytes(storage.bytes());
        make_room(device, Need { least: 0, most });
    }
}

/// Forward is done with a saved value, whose bytes are now those that the plain run would use.
fn take_fingerprint(tape: &mut Tape, saved: &SavedValue) -> Result<()> {
    let (source, made) = (&tape.sources[saved.value], &tape.graph.values[saved.value]);
    // A full check has taken its checksum already, and can still mend a write.
    let has_checksum = matches!(tape.expected.get(&saved.value), Some(Expected::Full(_)));
    if has_checksum || !source.is_comparable() {
        return saved.version.tracked.verify();
    }
    // If the storage has been written, its saved tensors stand for the new value or get the storage.
    let Some(storage) = saved.version.storage() else {
        return Ok(());
    };
    if made.saved_count == 0 || storage.bytes() != made.bytes {
        return Ok(());
    }
    let mut tolerance = Tolerance::Exact;
    if !storage.device().is_cpu() {
        tolerance = source.rounding_tolerance();
    }
    make_room_for_fingerprint(&storage);
    let take = || Fingerprint::without_waiting(&storage, tolerance);
    let fingerprint = match tape.stream_of(saved.value) {
        Some(stream) => stream.scope(take)??,
        None => take()?,
    };
    tape.expected
        .insert(saved.value, Expected::Routine(fingerprint));
    Ok(())
}
