//! Ends a recording: decides what each saved tensor stands for, and drops what none needs.

use std::cell::Cell;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use rustc_hash::FxHashSet;
use tch_checkpoint_bridge::unobserved;

use super::boundary::Boundaries;
use super::check::Check;
use super::fingerprint::Fingerprint;
use super::graph::{Shortcut, Source, ValueId};
use super::record::Recording;
use super::slots::Content;
use super::{Sealed, Tape};
use crate::fault::{Fault, Result};
use crate::region::Region;

impl Recording {
    /// Makes the tape ready for backward, and hands on the boundaries of the region's group.
    pub(crate) fn seal(mut self, region: &Region) -> Boundaries {
        self.settle();
        let mut roots = self.tape.live_saved();
        let saved_bytes = self.count_saved(&roots);
        let sealed = unobserved(|| self.resolve(region, &mut roots));
        let offloads = &region.account.step.offloads;
        if let Ok(sealed) = &sealed {
            offloads.send(region, self.tape.number, sealed.graph.movables());
        }
        self.tape.finish(sealed, &roots);

        self.share_inputs_with_previous(region);
        if let Some(ledger) = &self.tape.ledger {
            self.tape.enter_in(ledger, saved_bytes);
        }
        offloads.poll(&region.account);
        self.boundaries
    }

    /// Backward frees this tape's inputs just before the previous tape wants them as its results.
    fn share_inputs_with_previous(&self, region: &Region) {
        thread_local!(static PREVIOUS: Cell<Weak<Tape>> = const { Cell::new(Weak::new()) });
        if !region.may_hold_results() {
            PREVIOUS.try_with(Cell::take).ok();
            return;
        }
        let previous = PREVIOUS.try_with(|cell| cell.replace(Arc::downgrade(&self.tape)));
        let ledger = |tape: &Tape| tape.ledger.as_ref().map(Arc::as_ptr);
        // Only a ledger that has both tapes goes on counting what they share.
        if let Some(previous) = previous.ok().and_then(|previous| previous.upgrade())
            && ledger(&previous) == ledger(&self.tape)
        {
            previous.with_graph(|graph| {
                let values = graph.values.iter_mut();
                values.for_each(|value| value.shortcut.share_if_held());
            });
        }
    }

    /// Counts the activations that the plain run would hold.
    fn count_saved(&self, roots: &[Option<ValueId>]) -> usize {
        let live = self
            .saved
            .iter()
            .zip(roots)
            .filter(|(_, root)| root.is_some());
        let storages: FxHashSet<_> = live.map(|(id, _)| id).collect();
        let slots = storages.into_iter().filter_map(|id| self.slots.0.get(id));
        let activations = slots.filter(|slot| slot.is_activation());
        let saved = activations.map(|slot| (&slot.storage, slot.bytes));
        self.tape.account.count_saved(saved)
    }

    /// Fills in the value of each saved tensor that autograd still has.
    fn resolve(&mut self, region: &Region, roots: &mut [Option<ValueId>]) -> Result<Sealed> {
        for (root, id) in roots.iter_mut().zip(&self.saved) {
            let (Some(root), Some(slot)) = (root, self.slots.0.get_mut(id)) else {
                continue;
            };
            if !slot.watch.is_unchanged() && slot.pin.is_some() {
                slot.watch.settle();
                slot.forget_content();
            }
            // The storage's last value, because some operators save a tensor before they fill it.
            *root = match (slot.rebuilt_value(&self.graph), &slot.pin) {
                (Some(value), _) => value,
                (None, Some(storage)) => slot.value(&storage.clone(), &mut self.graph),
                (None, None) => return Err(Fault::InputChanged),
            };
        }
        self.take_fingerprints()?;
        let exports = self.note_survivors(region, roots);

        let mut graph = std::mem::take(&mut self.graph);
        graph.prune(roots.iter().flatten().copied().chain(exports));
        let account = &self.tape.account;
        let tape_length = &account.site.tape_length;
        tape_length.store(graph.values.len(), Ordering::Relaxed);
        let held_bytes = graph.values.iter().map(|value| match &value.source {
            Source::Held(held) => held.count_once(account.step.id),
            Source::Mask(mask) => mask.bytes(),
            _ => 0,
        });
        let held_bytes: usize = held_bytes.sum();
        account.update(|site| site.held_bytes += held_bytes);
        Ok(Sealed::new(graph, std::mem::take(&mut self.streams)))
    }

    /// Only now, so that a write through a raw pointer after autograd saved the tensor shows too.
    fn take_fingerprints(&mut self) -> Result<()> {
        for slot in self.slots.0.values_mut() {
            let (Some(storage), Some(value)) = (slot.pin.take(), slot.rebuilt_value(&self.graph))
            else {
                continue;
            };
            let value = &mut self.graph.values[value];
            if self.check != Check::Nothing
                && value.is_initialised
                && matches!(value.source, Source::Replay(_) | Source::Mask(_))
            {
                value.fingerprint = Some(Fingerprint::of(&storage)?);
            }
        }
        Ok(())
    }

    /// Gives a shortcut to each value that outlives the region, and returns the group's boundaries.
    fn note_survivors(&mut self, region: &Region, roots: &[Option<ValueId>]) -> Vec<ValueId> {
        let has_saved = roots.iter().any(Option::is_some);
        let mut exports = Vec::new();
        for (id, mut slot) in self.slots.0.drain() {
            let Content::Value(index) = slot.content else {
                continue;
            };
            let value = &mut self.graph.values[index];
            value.is_final = true;
            if !matches!(value.source, Source::Replay(_)) {
                continue;
            }
            if let Some(storage) = slot.planned.take() {
                value.outlived_region = value.is_read && !storage.is_unique();
                value.shortcut = Shortcut::Strong(storage, slot.watch);
                continue;
            }
            let Some(storage) = slot.storage.upgrade() else {
                continue;
            };
            if self
                .boundaries
                .offer(id, &slot, &self.tape, index, has_saved)
            {
                exports.push(index);
            }
            value.outlived_region = value.is_read;
            // A survivor may be a temporary, or a summand that is about to be dropped. Holding it
            // only guards against an untracked write between now and then.
            let is_guarded = self.tape.is_verified && self.tape.ledger.is_none();
            value.shortcut = match is_guarded && region.may_hold_results() {
                true => Shortcut::Strong(storage, slot.watch),
                false => Shortcut::Weak(slot.storage, slot.watch),
            };
        }
        exports
    }
}
