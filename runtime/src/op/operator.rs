//! What the tape knows about each operator: its schema, corrected by tables.

mod cost;
mod keep;
mod tables;

use tch::Kind;
use tch_checkpoint_bridge::{Device, Layout, Schema};

use self::cost::Arithmetic;
pub(crate) use self::keep::{Keeper, check_operator_names};
use super::precision::Precision;

/// What an operator does to one of its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    /// Looks at the tensor's shape and type, and at no element.
    Shape,
    /// Changes the tensor's shape or its storage's size, and no value.
    Reshape,
    /// May read any element, and write any.
    Update,
    /// Writes only the elements that the next two arguments, a dimension and an index, select.
    UpdateIndexed(Indexing),
    /// Writes every element, and reads none.
    Fill,
    /// Resizes the tensor if it must, and then fills it.
    Out,
}

impl Access {
    pub(crate) fn writes(self) -> bool {
        !matches!(self, Self::Read | Self::Shape)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Indexing {
    /// Slices along a dimension, as in `index_copy_`.
    Slices,
    /// Elements along a dimension, as in `scatter_`.
    Elements,
    /// A list of index tensors, as in `index_put_`.
    Advanced,
}

/// Where an operator gets random numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Draws {
    Never,
    FromArgument(usize),
    FromDefaultGenerator,
}

/// Whether a call gives the same bytes when it runs again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Repeats {
    Never,
    Always,
    /// Unless this argument is true.
    Unless(usize),
    /// If it writes one number, and so has no operand but the target and the index.
    WithoutSource,
    /// If this argument, `accumulate`, is true. The kernel then sorts its indices.
    WhenAccumulating(usize),
    /// If no two of its indices, in the second argument, select the same element.
    WithDistinctIndices,
}

/// How a difference in an operand's element reaches the result, from the surest to the least sure.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Flow {
    /// It changes many elements, as in a product.
    Mixes,
    /// It changes one element.
    Passes,
    /// It changes one element or none, as in ReLU.
    Saturates,
    /// Nothing is known.
    Hides,
}

/// The operators that the recorder treats in a way of their own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Ordinary,
    /// Its result, like a constant's, may then be filled through a raw pointer.
    Empty,
    Constant,
    /// It fills its operand with zeros and ones.
    DrawsMask,
    DividesInPlace,
    /// The recorder can give the operators inside it a generator.
    DrawsThroughOthers,
    Convolves,
    Dequantizes,
}

pub(crate) struct Operator {
    /// Without `aten::`; any other namespace stays.
    pub(crate) name: &'static str,
    pub(crate) role: Role,
    pub(crate) draws: Draws,
    pub(crate) returns_new_tensors: bool,
    pub(crate) writes: bool,
    /// Autograd splits it into other operators.
    pub(crate) is_composite: bool,
    /// Only its first result is sure to be fully initialised.
    pub(crate) is_partly_uninitialised: bool,
    /// Its kernel is not known to write all that it allocates. So that is zeroed first, in forward
    /// and in replay, and bytes that the kernel leaves alone make no difference between the two.
    pub(crate) may_leave_gaps: bool,
    pub(crate) flow: Flow,
    access: Vec<Access>,
    repeats_on_cpu: Repeats,
    repeats_elsewhere: Repeats,
    class: keep::Class,
    arithmetic: Arithmetic,
}

impl Operator {
    /// Describes the operator, unless it neither makes nor changes a value: views are rebuilt from
    /// their layout, so nothing needs to see them.
    pub(crate) fn new(schema: &Schema) -> Option<Self> {
        let aten_name = schema.name.strip_prefix("aten::");
        let name = aten_name.unwrap_or(&schema.name);
        let is_in = |table: &[&str]| table.contains(&name);
        let access: Vec<_> = match aten_name {
            Some(_) => (0..schema.arguments.len())
                .map(|index| access(schema, name, index))
                .collect(),
            // Collectives and custom kernels may write to anything.
            None => vec![Access::Update; schema.arguments.len()],
        };
        let writes = access.iter().any(|access| access.writes());
        let is_seen = (writes || schema.returns_new_tensors) && !is_in(tables::NO_EFFECT);
        let name = keep::remember(name, is_seen && !schema.is_composite);
        if !is_seen {
            return None;
        }

        let generator = schema
            .arguments
            .iter()
            .position(|argument| argument.name == "generator");
        let draws = match generator {
            Some(argument) => Draws::FromArgument(argument),
            None if schema.is_seeded && !is_in(tables::NEVER_DRAWING) => {
                Draws::FromDefaultGenerator
            }
            None => Draws::Never,
        };
        let is_opaque =
            aten_name.is_none() || is_in(tables::HIDDEN_STATE) || access.contains(&Access::Reshape);
        let [repeats_on_cpu, repeats_elsewhere] = match is_opaque {
            true => [Repeats::Never; 2],
            false => repeats(name),
        };
        let is_partly_uninitialised = is_in(tables::PARTLY_UNINITIALISED);
        let is_well_known = schema.is_pointwise
            || is_partly_uninitialised
            || flow(name) != Flow::Hides
            || role(name) != Role::Ordinary
            || is_in(tables::WRITING_ALL);
        Some(Self {
            name,
            role: role(name),
            draws,
            returns_new_tensors: schema.returns_new_tensors,
            writes,
            is_composite: schema.is_composite,
            is_partly_uninitialised,
            may_leave_gaps: schema.returns_new_tensors && !is_well_known,
            flow: flow(name),
            access,
            repeats_on_cpu,
            repeats_elsewhere,
            class: keep::Class::of(name),
            arithmetic: Arithmetic::of(name, draws != Draws::Never),
        })
    }

    pub(crate) fn access(&self, argument: usize) -> Access {
        self.access[argument]
    }

    pub(crate) fn repeats_on(&self, device: Device) -> Repeats {
        match (device.is_cpu(), self.draws) {
            // A loader thread may draw at any time, so the CPU's generator is never lent.
            (true, Draws::FromDefaultGenerator) => Repeats::Never,
            (true, _) => self.repeats_on_cpu,
            (false, _) => self.repeats_elsewhere,
        }
    }

    /// Whether its threads can race for an element, as opposed to its being opaque to replay.
    pub(crate) fn races_on_the_cpu(&self) -> bool {
        let [on_the_cpu, _] = repeats(self.name);
        on_the_cpu != Repeats::Always
    }

    /// Whether the operators inside it must be seen, for its draws to be repeated.
    pub(crate) fn hides_draws_on(&self, device: Device) -> bool {
        self.role == Role::DrawsThroughOthers
            && self.draws == Draws::FromDefaultGenerator
            && device.is_cpu()
    }

    /// The precision in which it computes a result of this type, from `Layout::float_kind`.
    pub(crate) fn precision(&self, device: Device, kind: Option<Kind>) -> Precision {
        let precision = Precision::of(kind);
        let may_use_tf32 = matches!(self.arithmetic, Arithmetic::Convolution) && !device.is_cpu();
        if precision == Precision::Single && may_use_tf32 {
            Precision::Half
        } else {
            precision
        }
    }

    /// A generous guess at what a call allocates, given its results' size if that is known.
    pub(crate) fn most_bytes(&self, operands: &[&Layout], results: Option<usize>) -> usize {
        self.arithmetic.most_bytes(operands, results)
    }

    /// The modelled time of a call that makes `made` bytes.
    pub(crate) fn nanoseconds(&self, device: Device, operands: &[&Layout], made: usize) -> u64 {
        self.arithmetic.nanoseconds(device, operands, made)
    }
}

/// On the CPU, and on an accelerator.
fn repeats(name: &str) -> [Repeats; 2] {
    match name {
        "index_put" | "index_put_" | "_index_put_impl_" | "_unsafe_index_put" => {
            [Repeats::WithDistinctIndices, Repeats::WhenAccumulating(3)]
        }
        "scatter" | "scatter_" => [Repeats::Always, Repeats::WithoutSource],
        // A transposed one is cuDNN's backward, which may add with atomics.
        "convolution" | "_convolution" => [Repeats::Always, Repeats::Unless(6)],
        _ if tables::RACY.contains(&name) => [Repeats::Never; 2],
        _ if tables::RACY_OFF_CPU.contains(&name) || tables::DATA_SIZED.contains(&name) => {
            [Repeats::Always, Repeats::Never]
        }
        _ => [Repeats::Always; 2],
    }
}

fn flow(name: &str) -> Flow {
    // An operator's form that works in place ends with an underscore.
    let name = name.strip_suffix('_').unwrap_or(name);
    if tables::MIXING.contains(&name) {
        Flow::Mixes
    } else if tables::PASSING.contains(&name) {
        Flow::Passes
    } else if tables::SATURATING.contains(&name) {
        Flow::Saturates
    } else {
        Flow::Hides
    }
}

fn role(name: &str) -> Role {
    match name {
        "bernoulli_" => Role::DrawsMask,
        "div_" => Role::DividesInPlace,
        "convolution" | "_convolution" | "cudnn_convolution" => Role::Convolves,
        "dequantize" => Role::Dequantizes,
        _ if tables::EMPTY.contains(&name) => Role::Empty,
        _ if tables::CONSTANT.contains(&name) => Role::Constant,
        _ if tables::DRAWING_THROUGH_OTHERS.contains(&name) => Role::DrawsThroughOthers,
        _ => Role::Ordinary,
    }
}

fn access(schema: &Schema, name: &str, index: usize) -> Access {
    let argument = &schema.arguments[index];
    match (name, argument.name.as_str()) {
        (_, argument) if tables::RUNNING_STATISTICS.contains(&argument) => Access::Update,
        ("_cudnn_rnn" | "miopen_rnn", "dropout_state") => Access::Update,
        // Older versions of libtorch do not declare this write.
        ("rrelu_with_noise" | "rrelu_with_noise_", "noise") => Access::Fill,
        (_, "self") if name.starts_with("new_") || name.ends_with("_like") => Access::Shape,
        _ if !argument.is_written => Access::Read,
        _ if schema.is_inplace_view || tables::RESHAPING.contains(&name) => Access::Reshape,
        _ if argument.is_out => Access::Out,
        _ if tables::FILLING.contains(&name) => Access::Fill,
        ("index_add_" | "index_copy_" | "index_fill_", _) => {
            Access::UpdateIndexed(Indexing::Slices)
        }
        ("scatter_" | "scatter_add_" | "scatter_reduce_", _) => {
            Access::UpdateIndexed(Indexing::Elements)
        }
        ("index_put_" | "_index_put_impl_", _) => Access::UpdateIndexed(Indexing::Advanced),
        _ => Access::Update,
    }
}
