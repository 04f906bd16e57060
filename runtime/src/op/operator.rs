//! All that the runtime knows about one operator.

use tch::Kind;
use tch_checkpoint_bridge::{Device, Layout, Schema};

use super::cost::{Arithmetic, total_bytes};
use super::effects::{self, Access, Draws, Expense, Flow, Repeats, RepeatsByDevice, Role};
use super::precision::Precision;
use super::workspace::SeenWorkspace;
use super::{names, tables};
use crate::base::size::size;
use crate::base::trace::trace;

pub(crate) struct Operator {
    /// The name without `aten::`. Any other namespace stays.
    pub(crate) name: &'static str,
    pub(crate) role: Role,
    pub(crate) draws: Draws,
    pub(crate) flow: Flow,
    pub(crate) expense: Expense,
    pub(crate) returns_new_tensors: bool,
    /// The operator writes to one of its arguments.
    pub(crate) writes: bool,
    /// Autograd splits the operator into others, so its own calls never reach a tape.
    pub(crate) is_composite: bool,
    /// Only the operator's first result is sure to be fully initialised.
    pub(crate) is_partly_uninitialised: bool,
    /// The kernel is not known to write all that it allocates. So that is zeroed first, in forward
    /// and in replay, and bytes that the kernel leaves alone make no difference between the two.
    pub(crate) may_leave_gaps: bool,
    /// The kernel may choose its algorithm by whether an operand needs a gradient, so replay must tell
    /// it. That takes an allocation for each operand.
    pub(crate) may_ask_for_gradients: bool,
    /// Each element of the result comes from the operands' elements at that place.
    pub(crate) is_pointwise: bool,
    pub(crate) argument_names: Vec<String>,
    /// The argument that makes attention causal.
    pub(crate) causal_argument: Option<usize>,
    /// One entry for each argument.
    access: Vec<Access>,
    repeats: RepeatsByDevice,
    /// The operator has state or effects that a tape cannot see, so it is never replayed.
    is_opaque: bool,
    arithmetic: Arithmetic,
    seen_workspace: SeenWorkspace,
}

impl Operator {
    /// Describes the operator, unless it neither makes nor changes a value. A view is rebuilt from
    /// its layout, so nothing needs to see the operator that made it.
    pub(crate) fn new(schema: &Schema) -> Option<Self> {
        let aten_name = schema.name.strip_prefix("aten::");
        let name = aten_name.unwrap_or(&schema.name);
        let mut access = Vec::new();
        for index in 0..schema.arguments.len() {
            access.push(match aten_name {
                Some(name) => effects::access(schema, name, index),
                // Collectives and custom kernels may write to anything.
                None => Access::Update,
            });
        }
        let writes = access.iter().any(|access| access.writes());
        let has_effect =
            (writes || schema.returns_new_tensors) && !tables::NO_EFFECT.contains(&name);
        let name = names::register(name, has_effect && !schema.is_composite);
        if !has_effect {
            return None;
        }

        let (role, flow) = (effects::role(name), effects::flow(name));
        let draws = effects::draws(schema, name);
        let is_opaque = aten_name.is_none()
            || tables::HIDDEN_STATE.contains(&name)
            || access.contains(&Access::Reshape);
        let is_partly_uninitialised = tables::PARTLY_UNINITIALISED.contains(&name);
        let is_well_known = schema.is_pointwise
            || is_partly_uninitialised
            || flow != Flow::Hides
            || role != Role::Ordinary
            || tables::WRITING_ALL.contains(&name);
        Some(Self {
            name,
            role,
            draws,
            flow,
            expense: effects::expense(name),
            returns_new_tensors: schema.returns_new_tensors,
            writes,
            is_composite: schema.is_composite,
            is_partly_uninitialised,
            may_leave_gaps: schema.returns_new_tensors && !is_well_known,
            may_ask_for_gradients: !schema.is_pointwise
                && !tables::BLIND_TO_GRADIENTS.contains(&name),
            is_pointwise: schema.is_pointwise,
            argument_names: Vec::from_iter(schema.arguments.iter().map(|it| it.name.clone())),
            causal_argument: schema
                .arguments
                .iter()
                .position(|it| it.name == "is_causal"),
            access,
            repeats: effects::repeats(name),
            is_opaque,
            arithmetic: Arithmetic::of(name, draws != Draws::Never),
            seen_workspace: SeenWorkspace::of(name),
        })
    }

    pub(crate) fn access(&self, argument: usize) -> Access {
        self.access[argument]
    }

    pub(crate) fn repeats_on(&self, device: Device) -> Repeats {
        if self.is_opaque {
            Repeats::Never
        } else if !device.is_cpu() {
            self.repeats.on_accelerator
        } else if self.draws == Draws::FromDefaultGenerator {
            // A data loader's thread may draw at any time, so the CPU's generator is never rewound.
            Repeats::Never
        } else {
            self.repeats.on_cpu
        }
    }

    /// Whether the kernel's threads can race for an element on the CPU.
    pub(crate) fn races_on_the_cpu(&self) -> bool {
        self.repeats.on_cpu != Repeats::Always
    }

    /// Whether the operators inside this one must be seen, for its random draws to be repeated.
    pub(crate) fn hides_draws_on(&self, device: Device) -> bool {
        self.role == Role::DrawsThroughOthers
            && self.draws == Draws::FromDefaultGenerator
            && device.is_cpu()
    }

    /// The precision in which the operator computes a result whose numbers have this type.
    pub(crate) fn precision(&self, device: Device, kind: Option<Kind>) -> Precision {
        let precision = Precision::of(kind);
        let may_use_tf32 = matches!(self.arithmetic, Arithmetic::Convolution) && !device.is_cpu();
        if precision == Precision::Single && may_use_tf32 {
            Precision::Half
        } else {
            precision
        }
    }

    /// A generous guess at what a call allocates, given the size of its results if that is known.
    pub(crate) fn most_bytes(&self, operands: &[Layout], result_bytes: Option<usize>) -> usize {
        let results = result_bytes.unwrap_or_else(|| self.guess_result_bytes(operands));
        results.saturating_add(self.foreseen_workspace(operands, result_bytes))
    }

    /// The larger of the workspace that the tables give, and that which earlier calls suggest.
    fn foreseen_workspace(&self, operands: &[Layout], result_bytes: Option<usize>) -> usize {
        let known = self.arithmetic.workspace_bytes(operands);
        let growing = known.max(self.seen_workspace(operands, result_bytes));
        growing.saturating_add(self.seen_workspace.fixed_bytes())
    }

    /// A guess at the size of a call's results, where libtorch cannot work that out from shapes.
    pub(crate) fn guess_result_bytes(&self, operands: &[Layout]) -> usize {
        self.arithmetic.guess_result_bytes(operands)
    }

    /// The workspace that earlier calls suggest for this one.
    pub(crate) fn seen_workspace(&self, operands: &[Layout], result_bytes: Option<usize>) -> usize {
        self.seen_workspace
            .bytes(call_bytes(operands, result_bytes))
    }

    /// A call's kernel has taken so many `bytes` beyond its results, or beyond the guess at those.
    pub(crate) fn note_workspace(
        &self,
        operands: &[Layout],
        result_bytes: Option<usize>,
        bytes: usize,
    ) {
        let foreseen = self.foreseen_workspace(operands, result_bytes);
        if bytes > foreseen {
            trace!("`{}` took a workspace of {}", self.name, size(bytes));
            self.seen_workspace
                .note(call_bytes(operands, result_bytes), bytes, foreseen);
        }
    }

    /// Whether a call that ran out of memory can be run again. One that writes may have begun to.
    pub(crate) fn can_repeat(&self) -> bool {
        !self.writes && !self.is_opaque
    }

    /// The size of the logits that a call makes, if it looks like a language model's head.
    pub(crate) fn logits_bytes(&self, operands: impl Iterator<Item = Layout>) -> Option<usize> {
        self.arithmetic.logits_bytes(operands)
    }

    /// The modelled time of a call whose outputs have `output_bytes`.
    pub(crate) fn nanoseconds(
        &self,
        device: Device,
        operands: &[Layout],
        output_bytes: usize,
    ) -> u64 {
        self.arithmetic.nanoseconds(device, operands, output_bytes)
    }
}

fn call_bytes(operands: &[Layout], result_bytes: Option<usize>) -> usize {
    total_bytes(operands).saturating_add(result_bytes.unwrap_or(0))
}
