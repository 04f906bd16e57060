//! What a recording knows about each storage that it has seen.

use std::collections::hash_map::Entry;

use rustc_hash::{FxBuildHasher, FxHashMap};
use tch_checkpoint_bridge::{Dense, Storage, StorageId, WeakStorage};

use super::boundary::Boundaries;
use super::graph::{Graph, Source, ValueId};
use crate::held::{Held, Watch};

pub(super) struct Slot {
    /// Also keeps the storage's id from being reused.
    pub(super) storage: WeakStorage,
    pub(super) bytes: usize,
    pub(super) content: Content,
    pub(super) watch: Watch,
    /// Keeps a saved storage alive until the recording ends.
    pub(super) pin: Option<Storage>,
    /// Keeps alive a value that the budget's plan wants.
    pub(super) planned: Option<Storage>,
    pub(super) is_saved: bool,
    pub(super) is_made_here: bool,
    pub(super) has_history: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Content {
    /// The tape cannot rebuild it, and will hold it if it is needed.
    Foreign,
    /// As `Foreign`, and a tensor that is not dense may change it unseen.
    Volatile,
    Value(ValueId),
}

pub(super) struct Slots(pub(super) FxHashMap<StorageId, Slot>);

impl Slots {
    pub(super) fn with_room_for(storages: usize) -> Self {
        Self(FxHashMap::with_capacity_and_hasher(storages, FxBuildHasher))
    }

    /// The slot of a tensor's storage, brought up to date with what that tensor shows.
    pub(super) fn see(
        &mut self,
        tensor: Dense<'_>,
        graph: &mut Graph,
        boundaries: &Boundaries,
    ) -> &mut Slot {
        let version = tensor.version();
        let slot = match self.0.entry(tensor.storage_id()) {
            Entry::Occupied(slot) => slot.into_mut(),
            Entry::Vacant(vacant) => {
                let mut slot = Slot::new(&tensor.storage());
                slot.has_history = tensor.has_history();
                if let Some(boundary) = boundaries.find(tensor.storage_id(), &version) {
                    let source = Source::Boundary(Box::new(boundary));
                    slot.content = Content::Value(graph.add_value(source, slot.bytes));
                }
                vacant.insert(slot)
            }
        };
        // Another thread wrote to it.
        if !slot.watch.is_unchanged() {
            slot.watch.settle();
            slot.forget_content();
        }
        if !slot.watch.has(&version) {
            slot.watch.add(&version);
            if matches!(slot.content, Content::Value(value) if !graph.values[value].is_rebuilt()) {
                Held::hold(&tensor.storage(), &slot.watch);
            }
        }
        slot
    }

    /// Makes a slot for a result, unless it is only an alias of a known storage.
    pub(super) fn add_result(&mut self, tensor: Dense<'_>) -> Option<&mut Slot> {
        let Entry::Vacant(vacant) = self.0.entry(tensor.storage_id()) else {
            return None;
        };
        let slot = vacant.insert(Slot::new(&tensor.storage()));
        slot.is_made_here = true;
        slot.watch.add(&tensor.version());
        Some(slot)
    }
}

impl Slot {
    fn new(storage: &Storage) -> Self {
        Self {
            storage: storage.downgrade(),
            bytes: storage.bytes(),
            content: Content::Foreign,
            watch: Watch::default(),
            pin: None,
            planned: None,
            is_saved: false,
            is_made_here: false,
            has_history: false,
        }
    }

    /// Whether it is a step's own data, as opposed to a parameter or a buffer.
    pub(super) fn is_activation(&self) -> bool {
        self.is_made_here || self.has_history
    }

    /// Its current value, if backward can make that anew.
    pub(super) fn rebuilt_value(&self, graph: &Graph) -> Option<ValueId> {
        match self.content {
            Content::Value(value) if graph.values[value].is_rebuilt() => Some(value),
            _ => None,
        }
    }

    /// Its current value, which is held from now on unless it can be made anew.
    pub(super) fn value(&mut self, storage: &Storage, graph: &mut Graph) -> ValueId {
        if let Content::Value(value) = self.content {
            return value;
        }
        let held = Held::hold(storage, &self.watch);
        if self.is_activation() {
            held.mark_as_activation();
        }
        let value = graph.add_value(Source::Held(held), storage.bytes());
        self.content = Content::Value(value);
        value
    }

    /// The storage was changed in a way that replay will not repeat.
    pub(super) fn forget_content(&mut self) {
        self.planned = None;
        if self.content != Content::Volatile {
            self.content = Content::Foreign;
        }
        if let Some(storage) = self.storage.upgrade() {
            self.bytes = storage.bytes();
            self.pin = self.is_saved.then_some(storage);
        }
    }
}
