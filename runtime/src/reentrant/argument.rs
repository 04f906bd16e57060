//! Owns the arguments of a wrapped call, and lends them again in the form in which they came.

use std::borrow::Borrow;
use std::marker::PhantomData;

use tch::Tensor;

use super::tensors::Tensors;

/// An argument that backward can own. `Form` says how it was passed, and is inferred.
#[diagnostic::on_unimplemented(
    message = "the reentrant scheme must own its arguments, and cannot own `{Self}`",
    label = "backward needs this argument again",
    note = "put `#[derive(tch_checkpoint::Tensors)]` on the type, and pass it as `T`, `&T`, `Option<&T>` or `&[T]`",
    note = "a `&mut` argument would be changed twice: return the new value, or drop `impl = \"reentrant\"`"
)]
pub trait Argument<Form> {
    /// What is owned.
    type Value: Tensors;

    /// Copies what is borrowed, though no tensor's data.
    fn into_value(self) -> Self::Value;
}

/// The form `T`.
pub struct ByValue;
/// The form `&B`.
pub struct Borrowed<B: ?Sized>(PhantomData<fn(&B)>);
/// The form `Option<&B>`.
pub struct MaybeBorrowed<B: ?Sized>(PhantomData<fn(&B)>);

/// What can be owned when it is behind a reference.
pub trait Referent: 'static {
    /// What is owned.
    type Value: Tensors + Borrow<Self>;

    /// Copies it, though no tensor's data.
    fn copy(&self) -> Self::Value;
}

impl<T: Tensors> Referent for T {
    type Value = T;

    fn copy(&self) -> T {
        self.map_tensors(&mut Tensor::shallow_clone)
    }
}

impl<T: Tensors> Referent for [T] {
    type Value = Vec<T>;

    fn copy(&self) -> Vec<T> {
        self.iter().map(T::copy).collect()
    }
}

impl Referent for str {
    type Value = String;

    fn copy(&self) -> String {
        self.to_owned()
    }
}

#[diagnostic::do_not_recommend]
impl<T: Tensors> Argument<ByValue> for T {
    type Value = T;

    fn into_value(self) -> T {
        self
    }
}

#[diagnostic::do_not_recommend]
impl<B: Referent + ?Sized> Argument<Borrowed<B>> for &B {
    type Value = B::Value;

    fn into_value(self) -> B::Value {
        self.copy()
    }
}

#[diagnostic::do_not_recommend]
impl<B: Referent + ?Sized> Argument<Borrowed<B>> for &&B {
    type Value = B::Value;

    fn into_value(self) -> B::Value {
        B::copy(self)
    }
}

#[diagnostic::do_not_recommend]
impl<B: Referent + ?Sized> Argument<MaybeBorrowed<B>> for Option<&B> {
    type Value = Option<B::Value>;

    fn into_value(self) -> Self::Value {
        self.map(B::copy)
    }
}

/// An argument's value, and its form.
pub struct Owned<T, Form>(T, PhantomData<fn() -> Form>);

/// Takes over one argument of a wrapped call.
pub fn own<T, Form>(argument: impl Argument<Form, Value = T>) -> Owned<T, Form> {
    Owned(argument.into_value(), PhantomData)
}

impl<T: Tensors, Form: 'static> Tensors for Owned<T, Form> {
    fn map_tensors(&self, map: &mut dyn FnMut(&Tensor) -> Tensor) -> Self {
        Self(self.0.map_tensors(map), PhantomData)
    }
}

impl<T> Owned<T, ByValue> {
    /// The argument as it was passed.
    pub fn lend(self) -> T {
        self.0
    }
}

impl<T: Borrow<B>, B: ?Sized> Owned<T, Borrowed<B>> {
    /// The argument as it was passed.
    pub fn lend(&self) -> &B {
        self.0.borrow()
    }
}

impl<T: Borrow<B>, B: ?Sized> Owned<Option<T>, MaybeBorrowed<B>> {
    /// The argument as it was passed.
    pub fn lend(&self) -> Option<&B> {
        self.0.as_ref().map(T::borrow)
    }
}
