//! The tensors that autograd saves.

use tch_checkpoint_bridge::{Dense, Storage};

use super::slots::Content;
use super::tape::Tape;
use crate::base::error::Result;
use crate::graph::{SavedId, SpanId, ValueId};
use crate::storage::tracked::Saver;
use crate::storage::traffic::Need;

impl Tape {
    /// Lets a tensor stand for its value, or else holds its storage as the plain run would.
    pub(crate) fn save(&mut self, tensor: Dense<'_>) -> Result<((SpanId, SavedId), Saver)> {
        self.split_saved(tensor)?;
        let (value, storage) = (self.rebuilt(tensor)?, tensor.storage());
        let buffer = self.slot(storage.id()).moment.buffer.clone();
        let (span, account) = (self.region().span, self.region().account.clone());
        if self.graph.spans[span].saved.is_empty() {
            self.note_first_saved();
            self.alive.get_or_insert_with(|| account.ledger.alive());
        }
        let saver = buffer.save(storage.bytes(), &account);
        let value = value.filter(|_| buffer.held_for_savers().is_none());
        if let Some(value) = value {
            self.watch_saved(&storage, value)?;
        } else if let Some(stored) = buffer.hold_for_savers(Some(&account))
            && !tensor.is_parameter()
        {
            self.add_traffic(&stored, Need::Certain);
        }
        let saved = self.graph.add_saved(span, value);
        if value.is_some() {
            self.slot(storage.id()).saved.push(saved);
        }
        Ok(((span, saved), saver))
    }

    /// Autograd has let go of a saved tensor.
    pub(crate) fn drop_saved(&mut self, saved: SavedId) {
        self.graph.set_saved(saved, None);
        self.dropped_saved += 1;
        self.drop_unneeded();
    }

    /// A storage holds a new value that backward can rebuild, for its saved tensors too.
    pub(super) fn assign_made(&mut self, storage: &Storage, value: ValueId) -> Result<()> {
        let mut saved = std::mem::take(&mut self.slot(storage.id()).saved);
        saved.retain(|saved| self.graph.saved[*saved].is_some());
        (saved.iter()).for_each(|saved| self.graph.set_saved(*saved, Some(value)));
        self.assign(storage.id(), Content::Value(value));
        let is_saved = !saved.is_empty();
        self.slot(storage.id()).saved = saved;
        if is_saved {
            self.watch_saved(storage, value)
        } else {
            self.check_value(storage, value)
        }
    }

    /// A gradient that is taken inside a region has got this tensor for a value.
    pub(crate) fn adopt(&mut self, tensor: Dense<'_>, value: ValueId) -> Result<()> {
        let moment = self.see(tensor).moment.clone();
        moment.buffer.mark_as_activation();
        if let Some(replayable) = self.replayable(value) {
            replayable.moment = Some(moment);
        }
        self.graph.retain(value);
        self.assign(tensor.storage_id(), Content::Value(value));
        self.check_value(&tensor.storage(), value)
    }
}
