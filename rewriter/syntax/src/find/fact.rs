//! What can be told about an expression without its type.

use syn::ext::IdentExt;
use syn::{GenericArgument, Member, PathArguments, PathSegment, Type};

use crate::ast::{last_name, mentions};
use crate::vocabulary::suggests_layers;

/// A loop, numbered in the order met: of two that are both open, the inner has the higher number.
pub(super) type LoopId = usize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Value {
    #[default]
    Unknown,
    /// A tensor, or a container of tensors.
    Tensor,
    Sequential,
    /// An `nn::Path`, from which layers are made.
    VariablePath,
    /// A number or a size, or a container of numbers.
    Number,
    /// Known to be none of those.
    Other,
}

impl Value {
    pub(super) fn of_type(ty: &Type) -> Self {
        match ty {
            Type::Reference(inner) => Self::of_type(&inner.elem),
            Type::Group(inner) => Self::of_type(&inner.elem),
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

/// `[f32]`, `Vec<Vec<i64>>` and the like.
fn holds_numbers(ty: &Type) -> bool {
    const NUMBERS: [&str; 8] = ["f32", "f64", "i32", "i64", "u8", "u32", "u64", "usize"];
    let element = match ty {
        Type::Slice(slice) => &*slice.elem,
        Type::Array(array) => &*array.elem,
        Type::Path(syn::TypePath { path, .. }) => match path.segments.last() {
            Some(PathSegment {
                ident,
                arguments: PathArguments::AngleBracketed(list),
            }) if ident == "Vec" => match list.args.first() {
                Some(GenericArgument::Type(element)) => element,
                _ => return false,
            },
            _ => return false,
        },
        _ => return false,
    };
    matches!(element, Type::Path(name) if NUMBERS.contains(&&*last_name(&name.path)))
        || holds_numbers(element)
}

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
    /// How many loops were open where it was made.
    pub(super) depth: usize,
    /// The address of the `nn::seq()` that made it.
    pub(super) origin: Option<usize>,
}

impl Fact {
    pub(super) fn of(value: Value) -> Self {
        Self {
            value,
            ..Self::default()
        }
    }

    pub(super) fn numbers() -> Self {
        Self {
            is_iterator: true,
            ..Self::of(Value::Other)
        }
    }

    pub(super) fn is_named_like_layers(&self) -> bool {
        let mut names = self.container.iter().chain(&self.name);
        names.any(|name| suggests_layers(name))
    }

    /// One of this container's elements.
    pub(super) fn element(self, varies_in: Option<LoopId>) -> Self {
        Self {
            container: Some(self.name.clone().unwrap_or_default()),
            element_in: self.element_in.max(varies_in),
            changes_in: self.changes_in.max(varies_in),
            is_iterator: false,
            value: match self.value {
                Value::Other if !self.is_iterator => Value::Unknown,
                value => value,
            },
            ..self
        }
    }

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
