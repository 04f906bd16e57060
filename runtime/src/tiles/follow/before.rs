//! Before an operator runs: what its operands are, and whether it may write where it does.

use tch::Tensor;
use tch_checkpoint_bridge::{self as bridge, Call, Dense, RawTensor, Storage};

use super::content::Content;
use super::place::Place;
use super::refusal::{Cause, Reason};
use super::rules::{self, Arguments, tables};
use super::shared::{Shared, hash};
use super::state::State;
use super::step::{Operand, Step};
use crate::op::{Access, Operator};

/// The bytes that a refused write is to leave as they were.
pub(super) struct Undo {
    pub(super) target: Tensor,
    pub(super) storage: Storage,
    pub(super) bytes: Storage,
}

impl State {
    pub(super) fn begin_call(
        &mut self,
        operator: &'static Operator,
        call: &Call<'_>,
    ) -> bridge::Result<(Step, Vec<Undo>)> {
        let arguments = Arguments::of(operator, call);
        let mut step = Step {
            pattern: rules::pattern(&arguments),
            call: arguments,
            operands: Vec::new(),
            adds_to_a_total: false,
        };
        let mut targets = Vec::new();
        for (index, (argument, tensor)) in call.operands().enumerate() {
            let access = access_of(&step.call, argument);
            if let Some(dense) = tensor.dense().filter(|_| access.writes()) {
                let was_read = self.storages.entry(dense).was_read;
                targets.push((
                    dense,
                    matches!(access, Access::Fill | Access::Out) && !was_read,
                ));
            }
            let is_a_buffer = access.writes()
                || (index == 0 && rules::Lookup::of(&step.call).is_some_and(|it| it.puts));
            step.operands
                .push(self.operand(operator, tensor, access, is_a_buffer));
        }
        let mut undos = Vec::new();
        for (target, is_scratch) in targets {
            if let Some(reason) = self.check_write(&mut step, target, is_scratch) {
                // A write to the input is the one refusal that stands in a tile that is vouched for.
                if reason == Reason::ChangesInput {
                    self.tile.refusal = None;
                }
                self.refuse(step.cause(reason));
                let storage = target.storage();
                undos.push(Undo {
                    target: target.to_tensor(),
                    bytes: storage.duplicate()?,
                    storage,
                });
            }
        }
        Ok((step, undos))
    }

    fn operand(
        &mut self,
        operator: &'static Operator,
        tensor: &RawTensor,
        access: Access,
        is_a_buffer: bool,
    ) -> Option<Operand> {
        let mut operand = Operand {
            tensor: tensor.to_tensor(),
            layout: None,
            place: Place::Shared(Shared::from_origin(hash(tensor.shape()))),
            has_positions: false,
        };
        if access == Access::Shape {
            return None;
        }
        let Some(dense) = tensor.dense() else {
            return Some(operand);
        };
        let layout = dense.layout();
        let is_overwritten = layout.covers(dense.storage().bytes()) || layout.bytes() == 0;
        if matches!(access, Access::Fill | Access::Out) && is_overwritten {
            return None;
        }
        operand.layout = Some(layout);
        operand.place = match self.storages.place_of(dense, operator.name) {
            Place::Mixed(Cause {
                reason: Reason::Unfilled,
                ..
            }) if is_a_buffer => Place::Shared(Shared {
                is_uniform: true,
                is_zero: true,
                ..Shared::default()
            }),
            place => place,
        };
        operand.has_positions = self
            .storages
            .known_entry(tensor)
            .is_some_and(|entry| entry.has_positions);
        Some(operand)
    }

    /// Why a call may not write to `target`. A scratch buffer is one that it fills before anything reads it.
    fn check_write(
        &mut self,
        step: &mut Step,
        target: Dense<'_>,
        is_scratch: bool,
    ) -> Option<Reason> {
        if self.storages.is_input(target) {
            return Some(Reason::ChangesInput);
        }
        let is_trusted = self.tile.is_vouched_for || !self.tile.recipe.is_followed;
        if self.storages.entry(target).is_new || is_trusted {
            return None;
        }
        if step.call.name.contains("::") {
            return Some(Reason::NoRule);
        }
        let entry = self.storages.entry(target);
        entry.is_scratch |= is_scratch;
        if entry.is_scratch && step.dependent().next().is_none() {
            return None;
        }
        // The tiles' sums add up in a tensor as the whole's would, as long as nothing reads it meanwhile.
        let adds_a_sum = matches!(step.call.name, "add" | "sub")
            && step
                .operand(1)
                .is_some_and(|term| matches!(term.place, Place::Sum));
        if !adds_a_sum || self.tile.refusal.is_some() {
            return Some(Reason::ChangesState);
        }
        self.storages.entry(target).content =
            Content::Whole(Place::Mixed(step.cause(Reason::EarlierTile)));
        step.adds_to_a_total = true;
        None
    }
}

/// Batch norm writes to its statistics only in training.
fn access_of(call: &Arguments, argument: usize) -> Access {
    let is_evaluated = tables::BATCH_NORMS.contains(&call.name)
        && !call.flag("training")
        && call.name != "_batch_norm_with_update";
    match call.operator.access(argument) {
        Access::Update if is_evaluated => Access::Read,
        access => access,
    }
}
