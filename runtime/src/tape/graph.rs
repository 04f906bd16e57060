//! The operators that a region ran and the values between them, and which of them are still needed.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tch_checkpoint_bridge::{Captured, Device, Layout, Storage, Stream, WeakStorage};

use super::boundary::Boundary;
use super::fingerprint::Fingerprint;
use super::mask::Mask;
use super::random::Randomness;
use crate::held::{Held, Watch};
use crate::offload::Movable;
use crate::operator::Operator;

pub(crate) type ValueId = usize;
pub(super) type OpId = usize;

/// One state of one storage.
pub(super) struct Value {
    pub(super) source: Source,
    pub(super) shortcut: Shortcut,
    pub(super) bytes: usize,
    pub(super) fingerprint: Option<Fingerprint>,
    /// Every byte of it was written, so that replay must give the same ones.
    pub(super) is_initialised: bool,
    pub(super) is_read: bool,
    /// It is its storage's last state in the region.
    pub(super) is_final: bool,
    /// The region read it, and yet something else owned it at the end.
    pub(super) outlived_region: bool,
    /// How many saved tensors, boundaries and needed operators depend on it.
    needs: u32,
}

/// Where backward gets a value.
pub(super) enum Source {
    Replay(OpId),
    Held(Arc<Held>),
    Boundary(Box<Boundary>),
    Mask(Mask),
    /// Memory that its one reader overwrites.
    Blank(Device),
    Unneeded,
}

/// A way to a replayable value that saves replaying it, unless it was changed in place.
pub(super) enum Shortcut {
    None,
    /// Something else may keep it alive.
    Weak(WeakStorage, Watch),
    Strong(Storage, Watch),
    /// The next tape holds it as an input, and accounts for its bytes.
    Shared(Arc<Held>, Watch),
}

pub(super) struct Op {
    pub(super) operator: &'static Operator,
    /// Dropped when nothing needs the operator.
    pub(super) call: Option<(Captured, Randomness)>,
    pub(super) stream: Option<Stream>,
    /// How long it took in forward, where a budget needs to know.
    pub(super) time: Option<Duration>,
    pub(super) operands: Range<usize>,
    pub(super) outputs: Range<usize>,
}

pub(super) struct Operand {
    pub(super) value: ValueId,
    pub(super) layout: Layout,
}

pub(super) struct Output {
    pub(super) value: ValueId,
    pub(super) origin: Origin,
}

pub(super) enum Origin {
    Returned { index: usize, layout: Layout },
    WrittenOver(ValueId),
}

/// Operators in the order that they ran. Each reads only values made before it.
#[derive(Default)]
pub(super) struct Graph {
    pub(super) values: Vec<Value>,
    pub(super) ops: Vec<Op>,
    pub(super) operands: Vec<Operand>,
    pub(super) outputs: Vec<Output>,
}

impl Shortcut {
    pub(super) fn storage(&self) -> Option<Storage> {
        match self {
            Self::Weak(storage, watch) if watch.is_unchanged() => storage.upgrade(),
            Self::Strong(storage, watch) if watch.is_unchanged() => Some(storage.clone()),
            Self::Shared(held, watch) if watch.is_unchanged() => held.live().ok(),
            _ => None,
        }
    }

    /// Keeps the value alive if a region holds it anyway.
    pub(super) fn share_if_held(&mut self) {
        if let Self::Weak(storage, watch) = self
            && let Some(held) = storage.upgrade().and_then(|alive| Held::newest(alive.id()))
        {
            *self = Self::Shared(held, std::mem::take(watch));
        }
    }
}

impl Value {
    pub(super) fn is_needed(&self) -> bool {
        self.needs > 0
    }

    /// Whether backward makes it anew, so that the region need not hold its storage.
    pub(super) fn is_rebuilt(&self) -> bool {
        !matches!(self.source, Source::Held(_))
    }

    fn discard(&mut self) -> Source {
        self.shortcut = Shortcut::None;
        self.fingerprint = None;
        std::mem::replace(&mut self.source, Source::Unneeded)
    }
}

impl Graph {
    pub(super) fn with_room_for(values: usize) -> Self {
        Self {
            values: Vec::with_capacity(values),
            ops: Vec::with_capacity(values),
            operands: Vec::with_capacity(values),
            outputs: Vec::with_capacity(values),
        }
    }

    pub(super) fn add_value(&mut self, source: Source, bytes: usize) -> ValueId {
        self.values.push(Value {
            source,
            shortcut: Shortcut::None,
            bytes,
            fingerprint: None,
            is_initialised: true,
            is_read: false,
            is_final: false,
            outlived_region: false,
            needs: 0,
        });
        self.values.len() - 1
    }

    pub(super) fn remove_last_op(&mut self) {
        if let Some(op) = self.ops.pop() {
            self.operands.truncate(op.operands.start);
            self.outputs.truncate(op.outputs.start);
        }
    }

    pub(super) fn operands_of(&self, op: OpId) -> &[Operand] {
        &self.operands[self.ops[op].operands.clone()]
    }

    pub(super) fn outputs_of(&self, op: OpId) -> &[Output] {
        &self.outputs[self.ops[op].outputs.clone()]
    }

    /// The storages that it holds, each with whether it is an activation.
    pub(super) fn movables(&self) -> impl Iterator<Item = (Arc<Movable>, bool)> {
        self.values
            .iter()
            .flat_map(|value| match &value.source {
                Source::Held(held) => held.movables(),
                Source::Mask(mask) => [Some((mask.packed.clone(), true)), None],
                _ => [None, None],
            })
            .flatten()
    }

    /// Drops all that `roots` do not depend on. Each root stays needed until it is released.
    pub(super) fn prune(&mut self, roots: impl Iterator<Item = ValueId>) {
        for root in roots {
            self.values[root].needs += 1;
        }
        for op in (0..self.ops.len()).rev() {
            if self.has_needed_output(op) {
                for operand in self.ops[op].operands.clone() {
                    self.values[self.operands[operand].value].needs += 1;
                }
            } else {
                self.ops[op].call = None;
            }
        }
        for value in self.values.iter_mut().filter(|value| !value.is_needed()) {
            value.discard();
        }
    }

    /// Lets go of one root and of all that only it needed, and names each value that goes.
    pub(super) fn release(&mut self, root: ValueId, mut on_discard: impl FnMut(ValueId)) {
        let mut pending = smallvec::SmallVec::<[_; 8]>::from_slice(&[root]);
        while let Some(id) = pending.pop() {
            let value = &mut self.values[id];
            value.needs -= 1;
            if value.is_needed() {
                continue;
            }
            on_discard(id);
            if let Source::Replay(op) = value.discard()
                && !self.has_needed_output(op)
            {
                self.ops[op].call = None;
                pending.extend(self.operands_of(op).iter().map(|operand| operand.value));
            }
        }
    }

    fn has_needed_output(&self, op: OpId) -> bool {
        self.outputs_of(op)
            .iter()
            .any(|output| self.values[output.value].is_needed())
    }
}
