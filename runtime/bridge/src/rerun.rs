//! An autograd node whose backward is Rust code.

use std::pin::Pin;

use cxx::UniquePtr;
use tch::Tensor;

use crate::{Contained, Error, RawTensor, Result, ffi};

/// The backward of a node. Autograd calls it on any of its threads.
pub trait Rerun: Send + Sync {
    /// The gradients of the inputs, from those of the outputs. An undefined tensor means none.
    fn backward(&self, gradients: &[Tensor]) -> Result<Vec<Tensor>>;
    /// Backward will not come again.
    fn release(&self);
    /// The error for a backward pass that asks for chosen gradients, or for a graph of them, if
    /// it cannot serve one.
    fn refusal(&self) -> Option<String>;
}

/// Makes `rerun` the history of `outputs`, which must have none, with `inputs` before it.
pub fn attach_rerun(rerun: Box<dyn Rerun>, inputs: &[Tensor], outputs: &[Tensor]) -> Result<()> {
    let rerun = Box::new(BoxedRerun(Contained::new(rerun)));
    Ok(ffi::attach_rerun(rerun, &list(inputs), &list(outputs))?)
}

/// Runs a backward pass inside the current one, from `outputs` with these `gradients`.
pub fn backward_from(outputs: &[Tensor], gradients: &[Tensor]) -> Result<()> {
    Ok(ffi::backward_from(&list(outputs), &list(gradients))?)
}

/// A thread's grad mode, autocast settings and the like.
pub struct ThreadState(UniquePtr<ffi::ThreadState>);

// SAFETY: libtorch made this type to carry the settings from one thread to another.
unsafe impl Send for ffi::ThreadState {}

impl ThreadState {
    /// The settings of this thread.
    pub fn capture() -> Self {
        Self(ffi::capture_thread_state())
    }

    /// Runs `body` under those settings.
    pub fn scope<T>(&self, body: impl FnOnce() -> T) -> Result<T> {
        let _guard = ffi::enter_thread_state(&self.0)?;
        Ok(body())
    }
}

pub(crate) fn list(tensors: &[Tensor]) -> UniquePtr<ffi::TensorList> {
    let mut list = ffi::new_tensor_list();
    extend(list.pin_mut(), tensors);
    list
}

fn extend(mut list: Pin<&mut ffi::TensorList>, tensors: &[Tensor]) {
    for tensor in tensors {
        list.as_mut().push(RawTensor::of(tensor));
    }
}

pub(crate) struct BoxedRerun(Contained<dyn Rerun>);

pub(crate) fn run_rerun(
    rerun: &BoxedRerun,
    gradients: &ffi::TensorList,
    results: Pin<&mut ffi::TensorList>,
) -> Result<()> {
    Error::catch(|| {
        let gradients = (0..gradients.size()).map(|index| gradients.at(index).to_tensor());
        extend(results, &rerun.0.backward(&gradients.collect::<Vec<_>>())?);
        Ok(())
    })
}

pub(crate) fn release_rerun(rerun: &BoxedRerun) {
    // This drops the user's layer. A panic there has been printed, and has nowhere to go.
    Error::catch(|| {
        rerun.0.release();
        Ok(())
    })
    .ok();
}

pub(crate) fn rerun_refusal(rerun: &BoxedRerun) -> String {
    match Error::catch(|| Ok(rerun.0.refusal())) {
        Ok(refusal) => refusal.unwrap_or_default(),
        Err(Error(panic)) => panic,
    }
}
