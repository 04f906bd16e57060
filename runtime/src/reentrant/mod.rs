//! The reentrant scheme: forward runs without a graph, and backward runs the Rust code again.
//!
//! It uses no tape, so it also works for code that a tape cannot see. In [`forward`], the layer's
//! [`first`] run is intercepted, to note what it reads and draws. Its graph is then replaced by one
//! [`node`]. The backward of that node makes a [`second`] run, compares it with the first by its
//! [`output`]s and its [`trace`], and runs backward through the second run's graph.

mod argument;
mod errors;
mod first;
mod forward;
mod inputs;
mod node;
mod output;
mod region;
mod second;
mod shared;
mod tensors;
mod trace;

use std::any::{type_name, type_name_of_val};

pub use self::argument::own;
pub use self::shared::{Shared, share};
pub use self::tensors::{Output, Tensors};
use self::tensors::{put_together, take_apart};
use crate::site::{Site, Turn};

/// Calls `forward` without a graph, and calls it again during backward.
///
/// This is for code that a tape of operators cannot see, such as a kernel that writes through a raw
/// pointer; for all else, [`checkpoint()`](crate::checkpoint()) asks less and replays less. Backward
/// must own what it needs, so the layer is [`Shared`], and the arguments are [`Tensors`]. So is the
/// result, or it is a `Result` of such. Pass each tensor that needs a gradient, other than the
/// layer's weights, among the arguments.
///
/// ```
/// use tch::nn::{self, Module};
/// use tch::{Device, Kind, Tensor};
/// use tch_checkpoint::{Shared, reentrant};
///
/// let store = nn::VarStore::new(Device::Cpu);
/// let layer = Shared::new(nn::linear(store.root(), 8, 8, Default::default()));
/// let x = Tensor::ones([2, 8], (Kind::Float, Device::Cpu));
///
/// let y = reentrant(&layer, (x, 0.5), |layer, (x, scale)| layer.forward(&x).relu() * scale);
/// y.sum(Kind::Float).backward();
/// assert!(layer.lock().ws.grad().defined());
/// ```
#[track_caller]
pub fn reentrant<L, A, O>(
    layer: &Shared<L>,
    arguments: A,
    forward: impl Fn(&L, A) -> O + Send + 'static,
) -> O
where
    L: Send + 'static,
    A: Tensors,
    O: Output,
{
    let site = Site::new(type_name_of_val(&forward), "", &[]);
    call_twice(site.lone(), layer.clone(), arguments, forward)
}

/// Calls `forward` now and, if `turn` is checkpointed, again in backward.
pub fn call_twice<L, A, O>(
    turn: Turn,
    layer: Shared<L>,
    arguments: A,
    forward: impl Fn(&L, A) -> O + Send + 'static,
) -> O
where
    L: Send + 'static,
    A: Tensors,
    O: Output,
{
    let (frame, inputs) = take_apart(&arguments);
    drop(arguments);
    let recipe = Shared::new((frame, forward));
    let call = move |inputs| {
        let (frame, forward) = &*recipe.lock();
        forward(&layer.lock(), put_together(frame, inputs))
    };
    let again = call.clone();

    let mut output = None;
    let results = forward::run(
        turn.of_type(type_name::<L>()),
        &inputs,
        |inputs| output.insert(call(inputs)).tensors(),
        move |inputs| again(inputs).tensors(),
    );
    output
        .expect("forward is always called")
        .with_tensors(results)
}
