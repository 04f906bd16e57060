//! The state that only forward needs.

use std::sync::{Arc, Weak};

use smallvec::SmallVec;
use tch_checkpoint_bridge::{Dense, Storage, Stream};

use super::slots::{Content, Slot, Slots};
use crate::base::error::Result;
use crate::base::poll_list::PollList;
use crate::graph::placement::GroupId;
use crate::graph::{SpanId, ValueId};
use crate::keep::RegionKeeping;
use crate::keep::selection::Selection;
use crate::op::precision::Precision;
use crate::storage::account::{Account, Column};
use crate::storage::owned::OwnedStorage;
use crate::tape::add_on::{HeldStorage, Need};
use crate::tape::check::coverage::Path;
use crate::tape::check::watcher::{LiveValue, Watcher};
use crate::tape::lasting::Tape;
use crate::tape::region::Region;

#[derive(Default)]
pub(crate) struct Recorder {
    pub(super) regions: OpenRegions,
    pub(super) slots: Slots,
    pub(super) watcher: Watcher,
    /// The held storages that seem to be the model's own. One that loses its other owners was the
    /// step's data after all, and is charged then.
    pub(super) uncharged: PollList<UnchargedStorage>,
    /// The one stream of each device on which the outermost region or group is recorded.
    pub(super) streams: SmallVec<[Stream; 1]>,
    /// The coarsest precision among the operators of that region or group.
    pub(super) precision: Precision,
}

#[derive(Default)]
pub(super) struct OpenRegions {
    /// The outermost comes first.
    pub(super) stack: Vec<OpenRegion>,
    /// The last region, while its next part may still come.
    pub(super) paused: Option<OpenRegion>,
    /// The group of the last outermost region, which the next one may join.
    pub(super) last_outermost_group: Option<OpenGroup>,
}

pub(super) struct OpenRegion {
    pub(super) region: Region,
    /// The operators that the site has seen not to repeat themselves.
    pub(super) unrepeatable_operators: Vec<&'static str>,
    pub(super) path: Path,
    pub(super) selection: Selection,
    pub(super) keeping: RegionKeeping,
    /// The group of the last region right inside this one, which the next one may join.
    pub(super) last_inner_group: Option<OpenGroup>,
}

#[derive(Clone, Copy)]
pub(super) struct OpenGroup {
    pub(super) id: GroupId,
    pub(super) span: SpanId,
}

pub(super) struct UnchargedStorage {
    owned: Weak<OwnedStorage>,
    account: Arc<Account>,
}

impl OpenRegions {
    /// The region that gets the operators. They come to the recorder only while there is one.
    pub(super) fn innermost(&self) -> &Region {
        &self.stack.last().expect("a region is open").region
    }

    pub(super) fn innermost_mut(&mut self) -> &mut OpenRegion {
        self.stack.last_mut().expect("a region is open")
    }

    /// The group that a region could join if it began now.
    pub(super) fn last_group_mut(&mut self) -> &mut Option<OpenGroup> {
        match self.stack.last_mut() {
            Some(outer) => &mut outer.last_inner_group,
            None => &mut self.last_outermost_group,
        }
    }
}

impl UnchargedStorage {
    /// Charges the storage if it has lost its other owners, and says whether the wait is over.
    pub(super) fn charge_if_unshared(&self) -> bool {
        let Some(owned) = self.owned.upgrade() else {
            return true;
        };
        if owned.has_other_owners() {
            return false;
        }
        owned.charge(&self.account, Column::Held);
        true
    }
}

impl Recorder {
    /// The innermost open region, if there is one.
    pub(crate) fn region(&self) -> Option<&Region> {
        self.regions.stack.last().map(|open| &open.region)
    }

    /// Goes on with the paused region, and says whether there was one.
    pub(crate) fn resume_region(&mut self) -> bool {
        let Some(paused) = self.regions.paused.take() else {
            return false;
        };
        self.regions.stack.push(paused);
        true
    }

    /// The slot of a tensor that the innermost region uses. See [`Slots::see`].
    pub(super) fn see(&mut self, tape: &mut Tape, tensor: Dense<'_>) -> &mut Slot {
        self.slots.see(tape, self.regions.innermost(), tensor)
    }

    /// The innermost region holds this storage.
    pub(super) fn note_held(&mut self, tape: &mut Tape, owned: &Arc<OwnedStorage>, need: Need) {
        let region = self.regions.innermost();
        if !owned.is_charged() {
            self.uncharged.push(UnchargedStorage {
                owned: Arc::downgrade(owned),
                account: region.account.clone(),
            });
        }
        let held = HeldStorage {
            owned,
            first_needed_by: tape.graph.saved.next_idx(),
            need,
        };
        for add_on in &mut tape.add_ons {
            add_on.hold(region, &held);
        }
    }

    /// A storage now has a value that backward can make again. The tensors that were saved on that
    /// storage stand for the new value too. The slot takes over the caller's reference.
    pub(super) fn assign_made(
        &mut self,
        tape: &mut Tape,
        storage: &Storage,
        value: ValueId,
    ) -> Result<()> {
        let slot = self.slots.get(storage.id());
        slot.saved
            .retain(|saved| tape.graph.saved[*saved].is_some());
        for &saved in &slot.saved {
            tape.graph.set_saved(saved, Some(value));
        }
        slot.assign(tape, Content::Value(value));
        let made = LiveValue {
            value,
            storage,
            version: &slot.version,
        };
        let open = self.regions.innermost_mut();
        if slot.saved.is_empty() {
            self.watcher.watch_made(tape, &open.region, made)
        } else {
            self.watcher
                .watch_saved(tape, &open.region, &mut open.path, made)
        }
    }
}
