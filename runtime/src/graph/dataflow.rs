//! The operators that one forward ran, the values between them, and which of those are still needed.
//!
//! Values are counted by reference. A saved tensor refers to its value, and an operator refers to
//! its operands for as long as one of its outputs is referred to. So when autograd drops a saved
//! tensor, everything that only that tensor depended on becomes unneeded at once.

use std::ops::Range;

use index_vec::IndexVec;
use smallvec::SmallVec;

use super::ids::{OpId, SavedId, SpanId, ValueId};
use super::spans::{Import, SpanKind, Spans};
use crate::base::work;

/// One version of one storage.
pub(crate) struct Value {
    pub(crate) bytes: usize,
    pub(crate) span: SpanId,
    /// The operator that makes the value. Without one, the value cannot be replayed.
    pub(crate) producer: Option<OpId>,
    pub(crate) fate: Fate,
    /// Where in forward the value was last read, as the id of that reader's first output.
    pub(crate) last_read: ValueId,
    /// How many saved tensors stand for the value.
    pub(crate) saved_count: u32,
    /// How many saved tensors, needed operators and other holders of its id refer to the value.
    ref_count: u32,
}

/// What forward went on to do with a value. A later variant overrides an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fate {
    Unread,
    Read,
    /// Another region read the value, and will have it replayed.
    Exported,
    /// The value's storage was written again, so the value cannot be kept.
    Overwritten,
}

pub(crate) struct Op {
    pub(crate) span: SpanId,
    /// The modelled time. It is zero unless the operator's outputs may be kept.
    pub(crate) nanoseconds: u64,
    /// A range of `Graph::operands`.
    operands: Range<usize>,
    /// A range of `Graph::values`.
    outputs: Range<usize>,
    needed_outputs: u32,
}

/// Something that nothing refers to any more.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Unneeded {
    Value(ValueId),
    Op(OpId),
}

/// Operators in the order in which they ran. Each reads only values that were made before it.
#[derive(Default)]
pub(crate) struct Graph {
    pub(crate) values: IndexVec<ValueId, Value>,
    pub(crate) ops: IndexVec<OpId, Op>,
    pub(crate) spans: Spans,
    /// The value that each saved tensor stands for. There is none once autograd has dropped the
    /// tensor, or if the tensor's storage is held for it.
    pub(crate) saved: IndexVec<SavedId, Option<ValueId>>,
    /// For each saved tensor, the first value that was made after it was saved.
    pub(crate) made_after: IndexVec<SavedId, ValueId>,
    /// The graph only lists what has become unneeded. The tape drains this list, and frees the bytes.
    pub(crate) unneeded: Vec<Unneeded>,
    /// The operands of all operators, one after another.
    operands: Vec<ValueId>,
}

impl Graph {
    pub(crate) fn begin_span(&mut self, parent: Option<SpanId>, kind: SpanKind) -> SpanId {
        self.spans.begin(parent, kind, self.saved.next_idx())
    }

    /// Adds a value that no operator makes. The caller gets one reference to it.
    pub(crate) fn add_value(&mut self, span: SpanId, bytes: usize) -> ValueId {
        self.values.push(Value {
            bytes,
            span,
            producer: None,
            fate: Fate::Unread,
            last_read: self.values.next_idx(),
            saved_count: 0,
            ref_count: 1,
        })
    }

    /// Adds an operator with outputs of these sizes. The caller gets one reference to each output.
    pub(crate) fn add_op(
        &mut self,
        span: SpanId,
        nanoseconds: u64,
        operands: &[ValueId],
        output_bytes: impl Iterator<Item = usize>,
    ) -> OpId {
        let id = self.ops.next_idx();
        let first_operand = self.operands.len();
        for &operand in operands {
            self.retain(operand);
            self.note(operand, Fate::Read);
            self.values[operand].last_read = self.values.next_idx();
            self.operands.push(operand);
        }
        let first_output = self.values.len();
        for bytes in output_bytes {
            let output = self.add_value(span, bytes);
            self.values[output].producer = Some(id);
        }
        let outputs = first_output..self.values.len();
        debug_assert!(!outputs.is_empty(), "only its outputs release an operator");
        self.spans[span].ops.push(id);
        self.ops.push(Op {
            span,
            nanoseconds,
            operands: first_operand..self.operands.len(),
            needed_outputs: outputs.len() as u32,
            outputs,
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
            self.values[value].saved_count += 1;
        }
        if let Some(old) = std::mem::replace(&mut self.saved[saved], value) {
            self.values[old].saved_count -= 1;
            self.release(old);
        }
    }

    /// Notes that `reader` has read a value of another region, which is replayed within `scope`.
    pub(crate) fn add_import(&mut self, scope: SpanId, value: ValueId, reader: SpanId) {
        debug_assert!(self.spans.contains(scope, reader));
        self.note(value, Fate::Exported);
        self.spans[scope].imports.push(Import { value, reader });
    }

    pub(crate) fn note(&mut self, value: ValueId, fate: Fate) {
        let value = &mut self.values[value];
        value.fate = value.fate.max(fate);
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

    pub(crate) fn ref_count(&self, value: ValueId) -> u32 {
        self.values[value].ref_count
    }

    pub(crate) fn is_needed(&self, value: ValueId) -> bool {
        self.values[value].ref_count > 0
    }

    pub(crate) fn is_op_needed(&self, op: OpId) -> bool {
        self.ops[op].needed_outputs > 0
    }

    /// Whether backward will ask for the value, for a saved tensor or for another region's replay.
    pub(crate) fn is_asked_for(&self, id: ValueId) -> bool {
        let value = &self.values[id];
        value.saved_count > 0 || (value.fate == Fate::Exported && self.is_needed(id))
    }

    /// Adds a reference to a value.
    pub(crate) fn retain(&mut self, value: ValueId) {
        debug_assert!(self.is_needed(value), "{value} has been freed already");
        self.values[value].ref_count += 1;
    }

    /// Takes one reference away, and lists all that becomes unneeded by that.
    pub(crate) fn release(&mut self, value: ValueId) {
        // A loop and not recursion, because a chain of operators can be deeper than the stack.
        let mut pending = SmallVec::<[_; 8]>::from_slice(&[value]);
        while let Some(id) = pending.pop() {
            work::count(1);
            let value = &mut self.values[id];
            value.ref_count -= 1;
            debug_assert!(value.ref_count >= value.saved_count);
            if value.ref_count > 0 {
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

#[cfg(test)]
mod tests;
