//! What the tape knows about each operator: its schema, corrected by tables.

mod keep;
mod tables;

use tch_checkpoint_bridge::{Device, Schema};

pub(crate) use self::keep::{Keeper, check_operator_names};

/// What an operator does to one of its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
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

#[derive(Clone, Copy, PartialEq, Eq)]
enum Replayable {
    Never,
    OnCpu,
    Always,
}

pub(crate) struct Operator {
    /// Without `aten::`; any other namespace stays.
    pub(crate) name: &'static str,
    pub(crate) draws: Draws,
    pub(crate) returns_new_tensors: bool,
    pub(crate) writes: bool,
    /// Only its first result is sure to be fully initialised.
    pub(crate) is_partly_uninitialised: bool,
    access: Vec<Access>,
    replayable: Replayable,
    class: keep::Class,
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
        let writes = access.iter().any(|access| *access != Access::Read);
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
        let never = [tables::HIDDEN_STATE, tables::RACY, tables::FACTORIES];
        let replayable = if aten_name.is_none()
            || never.into_iter().any(is_in)
            || access.contains(&Access::Reshape)
        {
            Replayable::Never
        } else if is_in(tables::RACY_OFF_CPU) || is_in(tables::DATA_SIZED) {
            Replayable::OnCpu
        } else {
            Replayable::Always
        };
        Some(Self {
            name,
            draws,
            returns_new_tensors: schema.returns_new_tensors,
            writes,
            is_partly_uninitialised: is_in(tables::PARTLY_UNINITIALISED),
            access,
            replayable,
            class: keep::Class::of(name),
        })
    }

    pub(crate) fn access(&self, argument: usize) -> Access {
        self.access[argument]
    }

    pub(crate) fn is_replayable_on(&self, device: Device) -> bool {
        // On the CPU, a loader thread may draw at any time, so the default generator is never lent.
        let borrows_generator = self.draws == Draws::FromDefaultGenerator && device.is_cpu();
        match self.replayable {
            Replayable::Never => false,
            Replayable::OnCpu => device.is_cpu(),
            Replayable::Always => !borrows_generator,
        }
    }

    /// Whether it fills its operand with zeros and ones.
    pub(crate) fn draws_a_mask(&self) -> bool {
        self.name == "bernoulli_"
    }

    pub(crate) fn divides_in_place(&self) -> bool {
        self.name == "div_"
    }
}

fn access(schema: &Schema, name: &str, index: usize) -> Access {
    let argument = &schema.arguments[index];
    match (name, argument.name.as_str()) {
        (_, argument) if tables::RUNNING_STATISTICS.contains(&argument) => Access::Update,
        // Older versions of libtorch do not declare this write.
        ("rrelu_with_noise" | "rrelu_with_noise_", "noise") => Access::Fill,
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
