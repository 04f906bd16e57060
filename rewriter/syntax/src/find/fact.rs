//! Facts, which are what the finder can tell about an expression without knowing its type.

use syn::ext::IdentExt;
use syn::{GenericArgument, Member, PathArguments, Type};

use crate::ast::{last_name, mentions};
use crate::vocabulary::suggests_layers;

/// Loops are numbered in the order in which the walk meets them. Of two open loops the inner one
/// has the higher number, so `max` picks the innermost, also among `Option`s.
pub(super) type LoopId = usize;

/// A rough stand-in for a type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Value {
    #[default]
    Unknown,
    /// A tensor, or a container of tensors.
    Tensor,
    /// An `nn::Sequential` or an `nn::SequentialT`.
    Sequential,
    /// An `nn::Path`, from which layers are made.
    VariablePath,
    /// A number or a size, or a container of numbers.
    Number,
    /// Something that is known to be none of the above.
    Other,
}

impl Value {
    pub(super) fn of_type(ty: &Type) -> Self {
        match ty {
            Type::Reference(inner) => Self::of_type(&inner.elem),
            Type::Group(inner) => Self::of_type(&inner.elem),
            // A function or a tuple can mention `Tensor` and still be, or hold, a layer.
            _ if mentions(ty, &["Fn", "FnMut", "fn"]) => Self::Unknown,
            Type::Tuple(_) => Self::Unknown,
            _ if mentions(ty, &["Tensor"]) => Self::Tensor,
            _ if holds_numbers(ty) => Self::Number,
            Type::Path(syn::TypePath { path, .. }) => {
                let is_plain = path.segments.iter().all(|part| part.arguments.is_none());
                match last_name(path).as_str() {
                    "Sequential" | "SequentialT" => Self::Sequential,
                    "Path" => Self::VariablePath,
                    // A short name is a type parameter, and a generic type may hold anything.
                    name if is_plain && name.len() > 2 && !name.contains("Tensor") => Self::Other,
                    _ => Self::Unknown,
                }
            }
            _ => Self::Unknown,
        }
    }
}

/// Whether `ty` is a container of numbers, such as `[f32]` or `Vec<Vec<i64>>`.
fn holds_numbers(ty: &Type) -> bool {
    const NUMBERS: [&str; 8] = ["f32", "f64", "i32", "i64", "u8", "u32", "u64", "usize"];
    let Some(element) = element_type(ty) else {
        return false;
    };
    let is_number =
        matches!(element, Type::Path(name) if NUMBERS.contains(&last_name(&name.path).as_str()));
    is_number || holds_numbers(element)
}

/// The `T` of `[T]`, `[T; N]` or `Vec<T>`.
fn element_type(ty: &Type) -> Option<&Type> {
    match ty {
        Type::Slice(slice) => Some(&slice.elem),
        Type::Array(array) => Some(&array.elem),
        Type::Path(name) => {
            let last = name.path.segments.last()?;
            if last.ident == "Vec"
                && let PathArguments::AngleBracketed(arguments) = &last.arguments
                && let Some(GenericArgument::Type(element)) = arguments.args.first()
            {
                return Some(element);
            }
            None
        }
        _ => None,
    }
}

/// What is known about the value of an expression. The default says that nothing is.
///
/// In `for block in &self.blocks`, the fact of `block.attention` has the name `attention` and the
/// container `blocks`, and its `element_in` is that loop.
#[derive(Clone, Debug, Default)]
pub(super) struct Fact {
    pub(super) value: Value,
    /// The field or variable that it is, or is an element of.
    pub(super) name: Option<String>,
    /// The container that it is an element of, or part of an element of.
    pub(super) container: Option<String>,
    /// The loop in each round of which it is another element.
    pub(super) element_in: Option<LoopId>,
    /// The loop with whose rounds its value changes, as an index does.
    pub(super) changes_in: Option<LoopId>,
    pub(super) is_iterator: bool,
    /// How many loops were open where it was made. It outlives the rounds of any further loops.
    pub(super) depth: usize,
    /// The address of the `nn::seq()` call that made it, which tells one `Sequential` from another.
    pub(super) origin: Option<usize>,
}

impl Fact {
    pub(super) fn of(value: Value) -> Self {
        Self {
            value,
            ..Self::default()
        }
    }

    /// The fact of a range, or of the indices that `enumerate` gives.
    pub(super) fn indices() -> Self {
        Self {
            is_iterator: true,
            ..Self::of(Value::Other)
        }
    }

    pub(super) fn is_named_like_layers(&self) -> bool {
        let mut names = self.container.iter().chain(&self.name);
        names.any(|name| suggests_layers(name))
    }

    /// The fact of an element of this container. `varies_in` is the loop that picks another
    /// element in each round, if there is one.
    pub(super) fn element(self, varies_in: Option<LoopId>) -> Self {
        // A container of some other type may hold anything, but a range holds only numbers.
        let value = if self.value == Value::Other && !self.is_iterator {
            Value::Unknown
        } else {
            self.value
        };
        Self {
            value,
            container: Some(self.name.clone().unwrap_or_default()),
            element_in: self.element_in.max(varies_in),
            changes_in: self.changes_in.max(varies_in),
            is_iterator: false,
            ..self
        }
    }

    /// The fact of a field of this value. It changes with the same loop as the value does.
    pub(super) fn field(self, member: &Member) -> Self {
        Self {
            value: match self.value {
                Value::Tensor => Value::Tensor,
                _ => Value::Unknown,
            },
            name: match member {
                Member::Named(name) => Some(name.unraw().to_string()),
                Member::Unnamed(_) => self.name,
            },
            is_iterator: false,
            ..self
        }
    }
}
