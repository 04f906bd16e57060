//! Splits a region's inputs over the ranks, during forward.
//!
//! What is split follows from the program alone: from each operand and saved tensor, before any
//! choice of what to keep or replay. So every rank lists the same gathers.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tch_checkpoint_bridge::{Storage, StorageId, WeakStorage, current_backward_id};

use super::gather::{Entered, Gather, GatherFirst};
use super::share::{Share, SplitValue};
use super::thread;
use crate::base::error::Result;
use crate::graph::{SpanId, Spans};
use crate::op::Operator;
use crate::storage::tracked::StorageVersion;
use crate::tape::Region;
use crate::tape::add_on::{BeforeUnpack, Deposit, Input, TapeAddOn};

/// The add-on's state for one tape.
#[derive(Default)]
pub(super) struct Splitter {
    /// The outermost comes first. A group's scope stays between its regions.
    scopes: Vec<Scope>,
    /// Many regions may read one tensor, such as an encoder's output, and need only one share of it.
    shares: FxHashMap<StorageId, Weak<Share>>,
    /// This has a lock of its own, because backward waits for other ranks while it holds that.
    entered: Arc<Mutex<Entered>>,
}

/// A span whose inputs backward gathers when it reaches any part of it. That is a region, or else the
/// outermost group around one, since a group's later regions replay its earlier ones.
struct Scope {
    span: SpanId,
    gather: Arc<Gather>,
    /// The storages from outside that the span has met. The handles keep their ids from being reused.
    seen: FxHashMap<StorageId, WeakStorage>,
    /// How many shares came before the span's last saved tensor or write. Nothing needs the rest.
    used_shares: usize,
    /// The backward pass in which the span runs, if any. What a further pass unpacks is no input.
    backward_id: i64,
}

impl Drop for Scope {
    fn drop(&mut self) {
        self.gather.truncate(self.used_shares);
    }
}

impl Splitter {
    /// The index of the innermost scope around an open region.
    fn innermost_scope(&self, region: &Region) -> Option<usize> {
        self.scopes
            .iter()
            .rposition(|scope| scope.span <= region.span)
    }

    /// The index of the scope to which a region adds its inputs, if the region splits them.
    fn splitting_scope(&self, region: &Region) -> Option<usize> {
        if !region.policy.distributes() {
            return None;
        }
        let index = self.innermost_scope(region)?;
        (self.scopes[index].backward_id == current_backward_id()).then_some(index)
    }

    /// Backward may depend on all the shares that the scopes around the region have so far.
    fn use_shares(&mut self, region: &Region) {
        for scope in &mut self.scopes {
            if scope.span <= region.span {
                scope.used_shares = scope.gather.len();
            }
        }
    }
}

impl TapeAddOn for Splitter {
    fn begin_region(&mut self, region: &Region, spans: &Spans) {
        self.scopes
            .retain(|scope| spans.contains(scope.span, region.span));
        if !region.policy.distributes() {
            return;
        }
        let ranks = match thread::ranks() {
            Ok(ranks) if ranks.size > 1 => ranks,
            _ => return,
        };
        let span = spans
            .groups_around(region.span)
            .last()
            .unwrap_or(region.span);
        let outer = self.scopes.last();
        if outer.is_none_or(|outer| outer.span != span) {
            self.scopes.push(Scope {
                span,
                gather: Gather::new(ranks, outer.map(|outer| outer.gather.clone())),
                seen: FxHashMap::default(),
                used_shares: 0,
                backward_id: current_backward_id(),
            });
        }
    }

    fn before_operator(&mut self, region: &Region, operator: &Operator) {
        // A write can change what an earlier saved tensor stands for.
        if operator.writes {
            self.use_shares(region);
        }
    }

    /// An input is an activation from outside the scope, at the scope's first sight of it.
    fn wants_input(&mut self, region: &Region, input: &Input<'_>) -> bool {
        let Some(index) = self.splitting_scope(region) else {
            return false;
        };
        let (id, scopes) = (input.tensor.storage_id(), &mut self.scopes[..=index]);
        scopes[index].gather.see_device(input.tensor.device());
        let is_made_nearby = input.maker.is_some_and(|maker| {
            input.spans.contains(scopes[index].span, maker)
                || input.spans.contains(maker, region.span)
        });
        if is_made_nearby || scopes.iter().any(|scope| scope.seen.contains_key(&id)) {
            return false;
        }
        // A cache gets its history later, from what this rank writes into it, and must not count then.
        scopes[index]
            .seen
            .insert(id, input.tensor.storage().downgrade());
        input.tensor.has_history()
    }

    fn take_over(
        &mut self,
        region: &Region,
        storage: &Storage,
        version: &StorageVersion,
    ) -> Result<Option<Deposit>> {
        let Some(index) = self.splitting_scope(region) else {
            return Ok(None);
        };
        let scope = &self.scopes[index];
        let ranks = &scope.gather.ranks;
        if !Share::is_possible(storage.bytes(), ranks) {
            return Ok(None);
        }
        let share = match self.shares.get(&storage.id()).and_then(Weak::upgrade) {
            Some(known) if known.version.is_current() && known.ranks.is_same_group(ranks) => known,
            _ => Arc::new(Share::take(storage, version, ranks, region)?),
        };
        self.shares.insert(storage.id(), Arc::downgrade(&share));
        let remainder = share.owned.clone();
        let value = Arc::new(SplitValue {
            share,
            whole: Mutex::new(None),
        });
        scope.gather.push(&value, region.check.is_full());
        Ok(Some(Deposit {
            scope: scope.span,
            bytes: value,
            remainder,
        }))
    }

    fn save(&mut self, region: &Region) -> Option<Box<dyn BeforeUnpack>> {
        self.use_shares(region);
        let innermost = self.innermost_scope(region);
        Some(Box::new(GatherFirst {
            entered: self.entered.clone(),
            innermost: innermost.map(|index| self.scopes[index].gather.clone()),
        }))
    }

    fn end_region(&mut self, region: &Region, _: bool) {
        self.scopes.retain(|scope| scope.span < region.span);
    }

    fn end_forward(&mut self) {
        self.scopes = Vec::new();
        self.shares = FxHashMap::default();
    }

    fn end_backward(&mut self, _: bool) {
        self.entered.lock().leave_all_but(&[]);
    }
}
