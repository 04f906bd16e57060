//! A panic in any callback reaches libtorch's caller as an error, and never ends the process.

use std::sync::Mutex;

use tch::Tensor;
use tch_checkpoint_bridge::{
    Backward, Call, CpuCounting, Kernel, Observer, OutOfMemory, RawTensor, Rerun, Result,
    RunningPass, Saved, Schema, attach_rerun, install, manage_cpu_allocations, set_observing,
};

/// The callback that panics the next time that it is called.
static FAILING: Mutex<Option<&str>> = Mutex::new(None);

fn enter(callback: &str) {
    let fails = FAILING.lock().unwrap().take_if(|name| *name == callback);
    assert!(fails.is_none(), "{callback} failed");
}

/// Runs `program` while `callback` panics, which must be reached.
fn with_failing<T>(callback: &'static str, program: impl FnOnce() -> T) -> T {
    *FAILING.lock().unwrap() = Some(callback);
    let result = program();
    assert_eq!(*FAILING.lock().unwrap(), None, "it was not called");
    result
}

struct Listener;
struct Packed(Mutex<Tensor>);
struct Pass;
struct Node;

impl Observer for Listener {
    fn kernel(&self, schema: &Schema) -> Option<&'static dyn Kernel> {
        enter("kernel");
        (schema.name == "aten::sin").then_some(&Self)
    }

    fn is_packing(&self) -> bool {
        enter("is_packing");
        true
    }

    fn pack(&self, tensor: &RawTensor) -> Result<Box<dyn Saved>> {
        enter("pack");
        Ok(Box::new(Packed(Mutex::new(tensor.to_tensor()))))
    }

    fn begin_backward(&self, _pass: &RunningPass, _creates_graph: bool) -> Box<dyn Backward> {
        enter("begin_backward");
        Box::new(Pass)
    }

    fn before_set_data(&self, _tensor: &RawTensor) {}

    fn out_of_memory(&self, failure: &OutOfMemory<'_>) -> Result<()> {
        Err(tch_checkpoint_bridge::Error(failure.message.to_owned()))
    }
}

impl Kernel for Listener {
    fn observe(&'static self, _call: &mut Call<'_>) -> Result<()> {
        enter("observe");
        Ok(())
    }

    fn sees_writes(&self) -> bool {
        enter("sees_writes");
        false
    }

    fn observe_write(&self, _call: &Call<'_>) -> Result<()> {
        Ok(())
    }
}

impl Saved for Packed {
    fn unpack(&self) -> Result<Tensor> {
        enter("unpack");
        Ok(self.0.lock().unwrap().detach())
    }
}

impl Drop for Packed {
    fn drop(&mut self) {
        enter("a saved tensor's drop");
    }
}

impl Backward for Pass {
    fn stays_on_thread(&self) -> bool {
        enter("stays_on_thread");
        false
    }

    fn end(self: Box<Self>, _id: i64, _succeeded: bool) -> Result<()> {
        enter("end");
        Ok(())
    }
}

impl Rerun for Node {
    fn backward(&self, gradients: &[Tensor]) -> Result<Vec<Tensor>> {
        enter("backward");
        Ok(gradients.iter().map(Tensor::shallow_clone).collect())
    }

    fn release(&self) {
        enter("release");
    }

    fn refusal(&self) -> Option<String> {
        enter("refusal");
        None
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        enter("a node's drop");
    }
}

/// A step that passes through each callback, and its gradient.
fn step() -> Result<f64> {
    let input = Tensor::from(0.0).set_requires_grad(true);
    let sine = input.f_sin()?;
    let output = [sine.detach()];
    attach_rerun(Box::new(Node), &[sine], &output)?;
    output[0].f_backward()?;
    Ok(input.grad().double_value(&[]))
}

// One test, since the observer belongs to the process.
#[test]
fn no_panic_crosses_the_bridge() {
    for callback in ["kernel", "sees_writes"] {
        let error = with_failing(callback, || install(&Listener)).unwrap_err();
        assert!(error.0.contains(&format!("{callback} failed")), "{error}");
    }
    install(&Listener).unwrap();
    manage_cpu_allocations(|_| enter("an allocation"), true);
    let _counting = CpuCounting::begin();
    set_observing(true);

    let in_forward = ["is_packing", "pack", "observe"];
    let in_backward = [
        "begin_backward",
        "stays_on_thread",
        "backward",
        "unpack",
        "end",
    ];
    for callback in in_forward.into_iter().chain(in_backward) {
        let error = with_failing(callback, step).unwrap_err();
        assert!(error.0.contains(&format!("{callback} failed")), "{error}");
        assert_eq!(step().unwrap(), 1.0, "after {callback}");
    }
    // These have no caller that could take an error.
    for callback in [
        "an allocation",
        "release",
        "a saved tensor's drop",
        "a node's drop",
    ] {
        assert_eq!(with_failing(callback, step).unwrap(), 1.0, "{callback}");
    }
}
