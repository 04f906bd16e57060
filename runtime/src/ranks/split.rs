//! Splits a region's inputs over the ranks.
//!
//! What is split follows from the program alone: from each operand and saved tensor, before any
//! choice of what to keep or replay. So every rank lists the same gathers.

use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;
use tch_checkpoint_bridge::{Call, Dense, StorageId, WeakStorage, current_backward_id};

use super::slots::Content;
use super::tape::{Source, Tape};
use crate::base::error::Result;
use crate::op::Operator;
use crate::graph::{Kind, SpanId, ValueId};
use crate::storage::ranks::{Gather, Ranks, Share, Split};
use crate::storage::traffic::Need;

#[derive(Default)]
pub(super) struct Splits {
    /// Outermost first. A group's stays between its regions.
    scopes: Vec<Scope>,
    /// Many regions may read one tensor, such as an encoder's output, and need only one share.
    shares: FxHashMap<StorageId, Weak<Share>>,
}

/// A span whose values backward gathers when it reaches any part of it. That is a region, or else
/// the outermost group around one, whose later regions replay the earlier.
struct Scope {
    span: SpanId,
    gather: Arc<Gather>,
    /// The storages from outside that it has met. The handles keep their ids from being reused.
    seen: FxHashMap<StorageId, WeakStorage>,
    /// How many shares came before its last saved tensor or write. None can depend on the rest.
    used: usize,
    /// The backward pass that it runs in, if any. What a further one unpacks is no input.
    backward: i64,
}

impl Drop for Scope {
    fn drop(&mut self) {
        self.gather.truncate(self.used);
    }
}

impl Splits {
    /// Ends the scopes of `span` and of the spans in it.
    pub(super) fn end(&mut self, span: SpanId) {
        self.scopes.retain(|scope| scope.span < span);
    }

    /// The scopes around an open region, innermost first.
    fn around(&mut self, region: SpanId) -> impl Iterator<Item = &mut Scope> {
        (self.scopes.iter_mut().rev()).filter(move |scope| scope.span <= region)
    }
}

impl Tape {
    /// The region that has just begun splits its inputs over `ranks`, if there are any.
    pub(crate) fn begin_splitting(&mut self, ranks: Option<Ranks>) {
        let region = self.region().span;
        let (spans, scopes) = (&self.graph.spans, &mut self.splits.scopes);
        scopes.retain(|scope| spans.contains(scope.span, region));
        let Some(ranks) = ranks.filter(|ranks| ranks.size > 1) else {
            return;
        };
        let groups = (spans.ancestry(region)).filter(|span| spans[*span].kind == Kind::Group);
        let (span, outer) = (groups.last().unwrap_or(region), scopes.last());
        if outer.is_none_or(|outer| outer.span != span) {
            scopes.push(Scope {
                span,
                gather: Gather::new(ranks, outer.map(|outer| outer.gather.clone())),
                seen: FxHashMap::default(),
                used: 0,
                backward: current_backward_id(),
            });
        }
    }

    /// What backward must gather before it unpacks a tensor that is saved now.
    pub(crate) fn gather(&mut self) -> Option<Arc<Gather>> {
        let region = self.region().span;
        Some(self.splits.around(region).next()?.gather.clone())
    }

    pub(super) fn split_operands(&mut self, operator: &Operator, call: &Call<'_>) -> Result<()> {
        if self.splits.scopes.is_empty() {
            return Ok(());
        }
        let mut operands = call.operands().filter_map(|(_, tensor)| tensor.dense());
        operands.try_for_each(|tensor| self.split_if_input(tensor))?;
        if operator.writes {
            self.use_shares();
        }
        Ok(())
    }

    pub(super) fn split_saved(&mut self, tensor: Dense<'_>) -> Result<()> {
        self.split_if_input(tensor)?;
        self.use_shares();
        Ok(())
    }

    /// A collective has left the same bytes in this tensor on every rank.
    pub(crate) fn split_replicated(&mut self, tensor: Dense<'_>) -> Result<()> {
        match self.splitting_scope() {
            Some(scope) => self.split(tensor, scope),
            None => Ok(()),
        }
    }

    /// Whether a value is split, and backward will not have it for the innermost region.
    pub(super) fn is_split_elsewhere(&self, value: ValueId) -> bool {
        matches!((&self.sources[value], self.open.last()), (Source::Split(split), Some(reader))
            if !self.graph.spans.contains(split.scope, reader.span))
    }

    /// The index of the scope to which the innermost region adds its inputs.
    fn splitting_scope(&self) -> Option<usize> {
        let region = self.open.last().filter(|it| it.policy.distributes())?;
        let scopes = &self.splits.scopes;
        let index = scopes.iter().rposition(|scope| scope.span <= region.span)?;
        (scopes[index].backward == current_backward_id()).then_some(index)
    }

    fn split_if_input(&mut self, tensor: Dense<'_>) -> Result<()> {
        let Some(index) = self.splitting_scope() else {
            return Ok(());
        };
        let (id, region) = (tensor.storage_id(), self.region().span);
        let (spans, scopes) = (&self.graph.spans, &mut self.splits.scopes[..=index]);
        scopes[index].gather.see_device(tensor.device());
        let is_made_nearby =
            (self.slots.get(&id).and_then(|slot| slot.maker)).is_some_and(|maker| {
                spans.contains(scopes[index].span, maker) || spans.contains(maker, region)
            });
        if is_made_nearby || scopes.iter().any(|scope| scope.seen.contains_key(&id)) {
            return Ok(());
        }
        // A cache gets its history later, from what this rank writes into it.
        scopes[index].seen.insert(id, tensor.storage().downgrade());
        match tensor.has_history() {
            true => self.split(tensor, index),
            false => Ok(()),
        }
    }

    fn split(&mut self, tensor: Dense<'_>, scope: usize) -> Result<()> {
        let (id, storage) = (tensor.storage_id(), tensor.storage());
        let scope = &self.splits.scopes[scope];
        let (span, gather) = (scope.span, scope.gather.clone());
        if !Share::is_possible(storage.bytes(), &gather.ranks) {
            return Ok(());
        }
        self.see(tensor).moment.buffer.verify()?;
        let moment = self.see(tensor).moment.clone();
        let known = self.splits.shares.get(&id).and_then(Weak::upgrade);
        let share = match known.filter(|it| it.moment.is_current() && it.ranks.is(&gather.ranks)) {
            Some(share) => share,
            None => {
                let account = &self.region().account;
                Arc::new(Share::take((&storage, moment), &gather.ranks, account)?)
            }
        };
        self.splits.shares.insert(id, Arc::downgrade(&share));
        self.add_traffic(&share.stored, Need::Certain);
        let split = Split::new(span, share);
        gather.push(&split, self.region().check.is_full());
        if !matches!(self.slot(id).content, Content::Volatile) {
            let value = self.add_value(Source::Split(split), storage.bytes());
            self.assign(id, Content::Value(value));
        }
        self.checksum(&storage).map(drop)
    }

    fn use_shares(&mut self) {
        let region = self.region().span;
        (self.splits.around(region)).for_each(|scope| scope.used = scope.gather.len());
    }
}
