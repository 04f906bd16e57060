//! The properties of an operator that matter to a tape, and how each follows from its schema.

use tch_checkpoint_bridge::Schema;

use super::tables;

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
    /// From the generator in this argument.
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
    /// It makes a tensor and sets none of its elements. A raw pointer may then fill that tensor.
    Empty,
    /// It makes a tensor whose elements are all the same. A raw pointer may then fill that too.
    Constant,
    /// It fills its operand with random zeros and ones, as the first half of dropout does.
    DrawsMask,
    /// It is `div_`, with which dropout scales its mask.
    DividesInPlace,
    /// It takes no generator itself, but the operators inside it do.
    DrawsThroughOthers,
    /// cuDNN may pick its algorithm by timing, and remembers the choice for each thread.
    Convolves,
    /// Its operand is quantized, which no layout describes.
    Dequantizes,
}

/// How the presets of the `keep` option regard an operator.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Expense {
    /// It is a product with a weight matrix.
    Matmul,
    /// It is as slow to replay as a product, as attention and convolutions are.
    Costly,
    Cheap,
}

/// Whether an operator repeats itself on each kind of device.
#[derive(Clone, Copy)]
pub(super) struct RepeatsByDevice {
    pub(super) on_cpu: Repeats,
    pub(super) on_accelerator: Repeats,
}

pub(super) fn repeats(name: &str) -> RepeatsByDevice {
    let (on_cpu, on_accelerator) = match name {
        "index_put" | "index_put_" | "_index_put_impl_" | "_unsafe_index_put" => {
            (Repeats::WithDistinctIndices, Repeats::WhenAccumulating(3))
        }
        "scatter" | "scatter_" => (Repeats::Always, Repeats::WithoutSource),
        // A transposed convolution is cuDNN's backward, which may add with atomics.
        "convolution" | "_convolution" => (Repeats::Always, Repeats::Unless(6)),
        _ if tables::RACY.contains(&name) => (Repeats::Never, Repeats::Never),
        _ if tables::RACY_OFF_CPU.contains(&name) || tables::DATA_SIZED.contains(&name) => {
            (Repeats::Always, Repeats::Never)
        }
        _ => (Repeats::Always, Repeats::Always),
    };
    RepeatsByDevice {
        on_cpu,
        on_accelerator,
    }
}

pub(super) fn draws(schema: &Schema, name: &str) -> Draws {
    let mut arguments = schema.arguments.iter();
    match arguments.position(|argument| argument.name == "generator") {
        Some(index) => Draws::FromArgument(index),
        None if schema.is_seeded && !tables::NEVER_DRAWING.contains(&name) => {
            Draws::FromDefaultGenerator
        }
        None => Draws::Never,
    }
}

pub(super) fn expense(name: &str) -> Expense {
    if tables::MATMULS.contains(&name) {
        Expense::Matmul
    } else if tables::COSTLY.contains(&name) {
        Expense::Costly
    } else {
        Expense::Cheap
    }
}

pub(super) fn flow(name: &str) -> Flow {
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

pub(super) fn role(name: &str) -> Role {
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

pub(super) fn access(schema: &Schema, name: &str, index: usize) -> Access {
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
