//! The callbacks through which libtorch reports operators, saved tensors and backward passes.

use std::pin::Pin;
use std::sync::OnceLock;

use tch::Tensor;

use crate::{
    Call, Contained, Error, OutOfMemory, RawTensor, Result, RunningPass, Schema, ffi, tensor,
};

/// The one listener of the process.
pub trait Observer: Sync {
    /// The kernel through which an operator's calls go while a thread is observing, if any.
    fn kernel(&self, schema: &Schema) -> Option<&'static dyn Kernel>;
    /// Whether the tensors that autograd saves on this thread go to [`Observer::pack`].
    fn is_packing(&self) -> bool;
    /// Stands in for a tensor that autograd saves.
    fn pack(&self, tensor: &RawTensor) -> Result<Box<dyn Saved>>;
    /// A backward pass is about to start, on the thread that asked for it.
    fn begin_backward(&self, pass: &RunningPass, creates_graph: bool) -> Box<dyn Backward>;
    /// `set_data` is about to put a tensor, whose storage has a weak handle, on another storage.
    fn before_set_data(&self, tensor: &RawTensor);
    /// An allocation has failed. To have it tried again, succeed. An error replaces libtorch's.
    fn out_of_memory(&self, failure: &OutOfMemory<'_>) -> Result<()>;
}

/// Sees the calls of one operator.
pub trait Kernel: Sync {
    /// Sees one call. An error reaches the operator's caller.
    fn observe(&'static self, call: &mut Call<'_>) -> Result<()>;
    /// Whether it wants [`Kernel::observe_write`].
    fn sees_writes(&self) -> bool;
    /// Sees a call on a thread that is not observing, if an operand's storage has a weak handle.
    fn observe_write(&self, call: &Call<'_>) -> Result<()>;
}

/// What autograd holds in place of a saved tensor.
pub trait Saved: Send + Sync {
    /// The tensor, when backward needs it.
    fn unpack(&self) -> Result<Tensor>;
}

/// A backward pass that is under way.
pub trait Backward {
    /// Whether every device's part must run on the thread that asked for it.
    fn stays_on_thread(&self) -> bool;
    /// The pass for which [`current_backward_id`] gave `id` has ended.
    fn end(self: Box<Self>, id: i64, succeeded: bool) -> Result<()>;
}

static OBSERVER: OnceLock<&'static dyn Observer> = OnceLock::new();
static HAS_ENGINE: OnceLock<bool> = OnceLock::new();

/// Makes the first `observer` that it is given the process's, and shows it any new operators.
pub fn install(observer: &'static dyn Observer) -> Result<()> {
    OBSERVER.get_or_init(|| observer);
    if !HAS_ENGINE.get_or_init(ffi::install_engine) {
        let cause = "another autograd engine, such as Python's, is installed in this process";
        return Err(Error(cause.into()));
    }
    Ok(ffi::register_new_operators()?)
}

/// Whether every backward pass that begins from now on goes through this crate's engine.
pub(crate) fn is_installed() -> bool {
    HAS_ENGINE.get() == Some(&true)
}

/// Every operator that libtorch has now. Nothing is installed.
pub fn schemas() -> Vec<Schema> {
    ffi::schemas()
}

/// Starts or stops sending this thread's operators to their [`Kernel`]s.
pub fn set_observing(observing: bool) {
    ffi::set_observing(observing && OBSERVER.get().is_some());
}

/// Runs `body` out of sight of the observer, autograd and autocast.
pub fn unobserved<T>(body: impl FnOnce() -> T) -> T {
    struct Restore(u64);
    impl Drop for Restore {
        fn drop(&mut self) {
            ffi::restore_hidden(self.0);
        }
    }
    let _restore = Restore(ffi::hide_operators());
    body()
}

/// Whether autograd is recording on this thread.
pub fn is_grad_enabled() -> bool {
    ffi::is_grad_enabled()
}

/// The name of the node of autograd's graph that this thread is running, such as `SinBackward0`.
pub fn current_node_name() -> String {
    ffi::current_node_name()
}

/// The id of the backward pass for which this thread is working, or -1.
pub fn current_backward_id() -> i64 {
    ffi::current_backward_id()
}

pub(crate) struct BoxedKernel {
    kernel: Option<&'static dyn Kernel>,
    argument_count: usize,
    sees_writes: bool,
}
pub(crate) struct BoxedSaved(Contained<dyn Saved>);
pub(crate) struct BoxedBackward {
    backward: Contained<dyn Backward>,
    stays_on_thread: bool,
}

pub(crate) fn observer() -> Result<&'static dyn Observer> {
    let observer = OBSERVER.get().copied();
    observer.ok_or_else(|| Error("no observer is installed".into()))
}

pub(crate) fn new_kernel(schema: Schema) -> Result<Box<BoxedKernel>> {
    Error::catch(|| {
        let kernel = observer()?.kernel(&schema);
        Ok(Box::new(BoxedKernel {
            kernel,
            argument_count: schema.arguments.len(),
            sees_writes: kernel.is_some_and(|kernel| kernel.sees_writes()),
        }))
    })
}

pub(crate) fn is_transparent(kernel: &BoxedKernel) -> bool {
    kernel.kernel.is_none()
}

pub(crate) fn observe_call(boxed: &BoxedKernel, call: Pin<&mut ffi::Call>) -> Result<()> {
    let Some(kernel) = boxed.kernel else {
        return Ok(());
    };
    Error::catch(|| {
        let mut call = Call::new(call, boxed.argument_count);
        kernel.observe(&mut call)?;
        call.finish()
    })
}

pub(crate) fn sees_writes(boxed: &BoxedKernel) -> bool {
    boxed.sees_writes
}

pub(crate) fn observe_write(boxed: &BoxedKernel, call: Pin<&mut ffi::Call>) -> Result<()> {
    let Some(kernel) = boxed.kernel else {
        return Ok(());
    };
    Error::catch(|| kernel.observe_write(&Call::new(call, boxed.argument_count)))
}

pub(crate) fn observe_set_data(tensor: &RawTensor) -> Result<()> {
    Error::catch(|| observer().map(|observer| observer.before_set_data(tensor)))
}

pub(crate) fn is_packing() -> Result<bool> {
    Error::catch(|| Ok(OBSERVER.get().is_some_and(|observer| observer.is_packing())))
}

pub(crate) fn pack(tensor: &RawTensor) -> Result<Box<BoxedSaved>> {
    Error::catch(|| {
        let saved = observer()?.pack(tensor)?;
        Ok(Box::new(BoxedSaved(Contained::new(saved))))
    })
}

pub(crate) fn unpack(saved: &BoxedSaved) -> Result<*mut RawTensor> {
    Error::catch(|| saved.0.unpack().map(tensor::release))
}

pub(crate) fn begin_backward(
    pass: &RunningPass,
    creates_graph: bool,
) -> Result<Box<BoxedBackward>> {
    Error::catch(|| {
        let backward = Contained::new(observer()?.begin_backward(pass, creates_graph));
        Ok(Box::new(BoxedBackward {
            stays_on_thread: backward.stays_on_thread(),
            backward,
        }))
    })
}

pub(crate) fn stays_on_thread(boxed: &BoxedBackward) -> bool {
    boxed.stays_on_thread
}

pub(crate) fn end_backward(boxed: Box<BoxedBackward>, id: i64, succeeded: bool) -> Result<()> {
    Error::catch(|| boxed.backward.into_inner().end(id, succeeded))
}
