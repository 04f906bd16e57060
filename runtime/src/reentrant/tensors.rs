//! Values whose tensors can be taken out and put back.

use tch::{Device, Kind, Tensor};

/// An argument or result of a [reentrant](crate::reentrant()) call: a value that owns its tensors.
///
/// ```
/// use tch::Tensor;
/// use tch_checkpoint::Tensors;
///
/// #[derive(Clone)]
/// struct Settings;
///
/// #[derive(Tensors)]
/// struct LayerOutput {
///     hidden: Tensor,
///     attention: Option<Tensor>,
///     #[tensors(clone)]
///     settings: Settings,
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "the reentrant scheme cannot find the tensors in `{Self}`",
    note = "put `#[derive(tch_checkpoint::Tensors)]` on the type, or `#[tensors(clone)]` on a field that holds no tensor",
    note = "a reference can only be a whole argument, as `&x` and `Option<&Tensor>` are; elsewhere use `x.shallow_clone()`"
)]
pub trait Tensors: Send + Sized + 'static {
    /// A copy in which each tensor is what `map` gives for it. The order must always be the same.
    #[must_use]
    fn map_tensors(&self, map: &mut dyn FnMut(&Tensor) -> Tensor) -> Self;
}

impl Tensors for Tensor {
    fn map_tensors(&self, map: &mut dyn FnMut(&Tensor) -> Tensor) -> Self {
        map(self)
    }
}

impl<T: Tensors> Tensors for Option<T> {
    fn map_tensors(&self, map: &mut dyn FnMut(&Tensor) -> Tensor) -> Self {
        self.as_ref().map(|value| value.map_tensors(map))
    }
}

impl<T: Tensors> Tensors for Box<T> {
    fn map_tensors(&self, map: &mut dyn FnMut(&Tensor) -> Tensor) -> Self {
        Self::new(T::map_tensors(self, map))
    }
}

impl<T: Tensors> Tensors for Vec<T> {
    fn map_tensors(&self, map: &mut dyn FnMut(&Tensor) -> Tensor) -> Self {
        self.iter().map(|item| item.map_tensors(map)).collect()
    }
}

impl<T: Tensors, const N: usize> Tensors for [T; N] {
    fn map_tensors(&self, map: &mut dyn FnMut(&Tensor) -> Tensor) -> Self {
        self.each_ref().map(|item| item.map_tensors(map))
    }
}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first: Tensors, $($rest: Tensors),*> Tensors for ($first, $($rest),*) {
            #[allow(non_snake_case)]
            fn map_tensors(&self, map: &mut dyn FnMut(&Tensor) -> Tensor) -> Self {
                let ($first, $($rest),*) = self;
                ($first.map_tensors(map), $($rest.map_tensors(map)),*)
            }
        }
        tuples!($($rest)*);
    };
}
tuples!(A B C D E F G H I J K L);

macro_rules! without_tensors {
    ($($type:ty),*) => {$(
        impl Tensors for $type {
            fn map_tensors(&self, _: &mut dyn FnMut(&Tensor) -> Tensor) -> Self {
                Clone::clone(self)
            }
        }
    )*};
}
without_tensors!((), bool, char, String, Device, Kind, f32, f64);
without_tensors!(i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);

/// Splits a value into its tensors, and a frame that has placeholders for them.
pub(super) fn take_apart<T: Tensors>(value: &T) -> (Frame<T>, Vec<Tensor>) {
    let (mut tensors, mut is_defined) = (Vec::new(), Vec::new());
    let hollow = value.map_tensors(&mut |tensor| {
        is_defined.push(tensor.defined());
        if tensor.defined() {
            tensors.push(tensor.shallow_clone());
        }
        Tensor::new()
    });
    (Frame { hollow, is_defined }, tensors)
}

/// A value without its tensors, so that holding it holds no graph.
pub(super) struct Frame<T> {
    hollow: T,
    is_defined: Vec<bool>,
}

pub(super) fn put_together<T: Tensors>(frame: &Frame<T>, tensors: Vec<Tensor>) -> T {
    let (mut tensors, mut is_defined) = (tensors.into_iter(), frame.is_defined.iter());
    frame.hollow.map_tensors(&mut |_| match is_defined.next() {
        Some(true) => tensors.next().unwrap_or_default(),
        _ => Tensor::new(),
    })
}

/// What a [reentrant](crate::reentrant()) call may return: a [`Tensors`](trait@Tensors), or a `Result` of
/// one. The error may have any type, since it has no gradient.
///
/// To return a type of your own, derive `Tensors` for it.
#[diagnostic::on_unimplemented(
    message = "the reentrant scheme cannot find the tensors in the result `{Self}`",
    note = "put `#[derive(tch_checkpoint::Tensors)]` on the type that the layer returns"
)]
pub trait Output {
    /// The tensors in the result.
    #[doc(hidden)]
    fn tensors(&self) -> Vec<Tensor>;

    /// The result, with these tensors in place of its own.
    #[doc(hidden)]
    fn with_tensors(self, tensors: Vec<Tensor>) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T: Tensors> Output for T {
    fn tensors(&self) -> Vec<Tensor> {
        take_apart(self).1
    }

    fn with_tensors(self, tensors: Vec<Tensor>) -> Self {
        put_together(&take_apart(&self).0, tensors)
    }
}

impl<T: Tensors, E> Output for Result<T, E> {
    fn tensors(&self) -> Vec<Tensor> {
        self.as_ref().map(T::tensors).unwrap_or_default()
    }

    fn with_tensors(self, tensors: Vec<Tensor>) -> Self {
        self.map(|value| value.with_tensors(tensors))
    }
}
