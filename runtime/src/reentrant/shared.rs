//! A layer that backward can own.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use parking_lot::ReentrantMutex;
use tch::Tensor;
use tch::nn::Module;

/// A handle to a layer, which the model and the backward pass both hold.
///
/// Backward may run on another thread, and a `tch` layer is not `Sync`, so one thread uses the layer
/// at a time. Do not hold its [`lock`](Self::lock) across a call of `backward`.
pub struct Shared<L>(Arc<ReentrantMutex<L>>);

impl<L> Shared<L> {
    /// Takes over `layer`.
    pub fn new(layer: L) -> Self {
        Self(Arc::new(ReentrantMutex::new(layer)))
    }

    /// Borrows the layer, once no other thread does.
    pub fn lock(&self) -> impl Deref<Target = L> + '_ {
        self.0.lock()
    }
}

impl<L> Clone for Shared<L> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<L> From<L> for Shared<L> {
    fn from(layer: L) -> Self {
        Self::new(layer)
    }
}

impl<L: fmt::Debug> fmt::Debug for Shared<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lock().fmt(f)
    }
}

impl<L: Module> Module for Shared<L> {
    fn forward(&self, x: &Tensor) -> Tensor {
        self.lock().forward(x)
    }
}

/// A [`Shared`], behind any number of references.
#[diagnostic::on_unimplemented(
    message = "the reentrant scheme must own its layer, and `{Self}` is not a `Shared` one",
    label = "backward calls this layer again",
    note = "store it as `tch_checkpoint::Shared::new(layer)`, or drop `impl = \"reentrant\"`"
)]
pub trait Handle {
    /// The layer's type.
    type Layer;

    /// The handle itself.
    fn shared(&self) -> &Shared<Self::Layer>;
}

impl<L> Handle for Shared<L> {
    type Layer = L;

    fn shared(&self) -> &Self {
        self
    }
}

impl<H: Handle> Handle for &H {
    type Layer = H::Layer;

    fn shared(&self) -> &Shared<H::Layer> {
        H::shared(self)
    }
}

impl<H: Handle> Handle for &mut H {
    type Layer = H::Layer;

    fn shared(&self) -> &Shared<H::Layer> {
        H::shared(self)
    }
}

/// Another handle to the layer of a wrapped call.
pub fn share<L>(handle: &impl Handle<Layer = L>) -> Shared<L> {
    handle.shared().clone()
}
