//! The operators that one forward ran, the values between them, and which of those are still needed.

mod spans;

use std::ops::Range;

use index_vec::{IndexVec, define_index_type};
use smallvec::SmallVec;

pub(crate) use self::spans::{Import, Kind, SpanId, Spans};
use crate::base::work;

define_index_type!(pub(crate) struct ValueId = u32;);
define_index_type!(pub(crate) struct OpId = u32;);
define_index_type!(
    /// A tensor that autograd saved. Backward asks for them from the last to the first.
    pub(crate) struct SavedId = u32;
);

/// One state of one storage.
pub(crate) struct Value {
    pub(crate) bytes: usize,
    pub(crate) span: SpanId,
    /// Without one, the value comes from the store.
    pub(crate) producer: Option<OpId>,
    pub(crate) fate: Fate,
    /// The first output of the last operator that read it.
    pub(crate) last_read: ValueId,
    /// How many saved tensors stand for it.
    pub(crate) saved: u32,
    /// How many saved tensors, needed operators and other holders of its id depend on it.
    needs: u32,
}

/// What forward went on to do with a value. Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fate {
    Unread,
    Read,
    /// Another region read it, and will have it replayed.
    Exported,
    /// Its storage went on to another state, so it cannot be kept.
    Overwritten,
}

pub(crate) struct Op {
    pub(crate) span: SpanId,
    /// Its modelled time.
    pub(crate) nanoseconds: u64,
    operands: Range<usize>,
    outputs: Range<usize>,
    needed_outputs: u32,
}

/// What nothing needs any more.
pub(crate) enum Unneeded {
    Value(ValueId),
    Op(OpId),
}

/// Operators in the order that they ran. Each reads only values made before it.
#[derive(Default)]
pub(crate) struct Graph {
    pub(crate) values: IndexVec<ValueId, Value>,
    pub(crate) ops: IndexVec<OpId, Op>,
    pub(crate) spans: Spans,
    /// The value of each saved tensor that autograd still has, unless its storage is held for it.
    pub(crate) saved: IndexVec<SavedId, Option<ValueId>>,
    /// The first value that was made after each was saved.
    pub(crate) made_after: IndexVec<SavedId, ValueId>,
    /// For the owner of the values' bytes to drain.
    pub(crate) unneeded: Vec<Unneeded>,
    operands: Vec<ValueId>,
}

impl Graph {
    pub(crate) fn begin_span(&mut self, parent: Option<SpanId>, kind: Kind) -> SpanId {
        self.spans.begin(parent, kind, self.saved.next_idx())
    }

    /// Adds a value that no operator makes. It is needed until it is [released](Self::release).
    pub(crate) fn add_value(&mut self, span: SpanId, bytes: usize) -> ValueId {
        self.values.push(Value {
            bytes,
            span,
            producer: None,
            fate: Fate::Unread,
            last_read: self.values.next_idx(),
            saved: 0,
            needs: 1,
        })
    }

    /// Adds an operator with outputs of these sizes, each of which is needed until it is released.
    pub(crate) fn add_op(
        &mut self,
        span: SpanId,
        nanoseconds: u64,
        operands: &[ValueId],
        outputs: impl Iterator<Item = usize>,
    ) -> OpId {
        let (id, first_operand) = (self.ops.next_idx(), self.operands.len());
        for &operand in operands {
            self.retain(operand);
            self.note(operand, Fate::Read);
            self.values[operand].last_read = self.values.next_idx();
            self.operands.push(operand);
        }
        let first_output = self.values.len();
        for bytes in outputs {
            let output = self.add_value(span, bytes);
            self.values[output].producer = Some(id);
        }
        self.spans[span].ops.push(id);
        self.ops.push(Op {
            span,
            nanoseconds,
            operands: first_operand..self.operands.len(),
            outputs: first_output..self.values.len(),
            needed_outputs: (self.values.len() - first_output) as u32,
        })
    }

    pub(crate) fn add_saved(&mut self, span: SpanId, value: Option<ValueId>) -> SavedId {
        let saved = self.saved.push(None);
        self.made_after.push(self.values.next_idx());
        self.spans[span].saved.push(saved);
        self.set_saved(saved, value);
        saved
    }

    /// Makes a saved tensor stand for another value, or for none.
    pub(crate) fn set_saved(&mut self, saved: SavedId, value: Option<ValueId>) {
        if let Some(value) = value {
            self.retain(value);
            self.values[value].saved += 1;
        }
        if let Some(old) = std::mem::replace(&mut self.saved[saved], value) {
            self.values[old].saved -= 1;
            self.release(old);
        }
    }

    /// `reader` has read a value of another region, which is to be replayed within `scope`.
    pub(crate) fn add_import(&mut self, scope: SpanId, value: ValueId, reader: SpanId) {
        self.note(value, Fate::Exported);
        self.spans[scope].imports.push(Import { value, reader });
    }

    pub(crate) fn note(&mut self, value: ValueId, fate: Fate) {
        let known = &mut self.values[value].fate;
        *known = fate.max(*known);
    }

    pub(crate) fn operands_of(&self, op: OpId) -> &[ValueId] {
        &self.operands[self.ops[op].operands.clone()]
    }

    pub(crate) fn outputs_of(&self, op: OpId) -> impl Iterator<Item = ValueId> + use<> {
        self.ops[op].outputs.clone().map(ValueId::new)
    }

    pub(crate) fn first_output(&self, op: OpId) -> ValueId {
        ValueId::new(self.ops[op].outputs.start)
    }

    pub(crate) fn needs(&self, value: ValueId) -> u32 {
        self.values[value].needs
    }

    pub(crate) fn is_needed(&self, value: ValueId) -> bool {
        self.values[value].needs > 0
    }

    pub(crate) fn is_op_needed(&self, op: OpId) -> bool {
        self.ops[op].needed_outputs > 0
    }

    /// Adds a need for a value that is still needed.
    pub(crate) fn retain(&mut self, value: ValueId) {
        self.values[value].needs += 1;
    }

    /// Takes one need away, and lists all that nothing needs from then on.
    pub(crate) fn release(&mut self, value: ValueId) {
        let mut pending = SmallVec::<[_; 8]>::from_slice(&[value]);
        while let Some(id) = pending.pop() {
            work::count(1);
            let value = &mut self.values[id];
            value.needs -= 1;
            if value.needs > 0 {
                continue;
            }
            self.unneeded.push(Unneeded::Value(id));
            let Some(op) = value.producer else { continue };
            self.ops[op].needed_outputs -= 1;
            if !self.is_op_needed(op) {
                self.unneeded.push(Unneeded::Op(op));
                pending.extend_from_slice(self.operands_of(op));
            }
        }
    }
}
