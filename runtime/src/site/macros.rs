//! The public macros, each with its summary and its examples.
//!
//! The examples need the runtime, on which the macros' own crate cannot depend, so they stand here.
//! Rustdoc shows the text of this file first, and then the rules from `macros/src/lib.rs`.
//!
//! The examples only define functions, so they are compiled and not run.

/// Checkpoints the layers that a function or the methods of an `impl` call.
///
/// The attribute finds each loop over layers, and makes a *region* of each layer's call. A region
/// frees its activations after forward, and backward makes them again.
///
/// ```no_run
/// use tch::Tensor;
/// use tch::nn::{Linear, Module};
/// use tch_checkpoint::checkpoint;
///
/// struct Encoder {
///     layers: Vec<Linear>,
/// }
///
/// // The second, fourth, ... layers are checkpointed. With no option, all of them are.
/// #[checkpoint(every = 2)]
/// impl Encoder {
///     fn forward(&self, input: &Tensor) -> Tensor {
///         let mut hidden = input.shallow_clone();
///         for layer in &self.layers {
///             hidden = layer.forward(&hidden).gelu("none");
///         }
///         hidden
///     }
/// }
///
/// struct Block {
///     attention: Box<dyn Module>,
///     mlp: Box<dyn Module>,
/// }
///
/// // `modules` chooses calls by their fields. Here only the attention is checkpointed.
/// #[checkpoint(modules = "attention", keep = "matmul")]
/// impl Block {
///     fn forward(&self, x: &Tensor) -> Tensor {
///         let x = x + self.attention.forward(x);
///         &x + self.mlp.forward(&x)
///     }
/// }
///
/// // `whole` makes one region of the function, and `peak` cuts it up as the memory requires.
/// #[checkpoint(whole, peak = "auto")]
/// fn autoencode(encoder: &Encoder, decoder: &Block, x: &Tensor) -> Tensor {
///     decoder.forward(&encoder.forward(x))
/// }
///
/// // Inside an item that has the attribute, it skips or marks one statement.
/// #[checkpoint]
/// fn refine(stem: &[Linear], shared: &Linear, mut x: Tensor) -> Tensor {
///     #[checkpoint(skip)]
///     for layer in stem {
///         x = layer.forward(&x);
///     }
///     #[checkpoint(steps = 16)]
///     for _ in 0..256 {
///         x = shared.forward(&x).tanh();
///     }
///     x
/// }
/// ```
///
/// The attribute writes [`layers!`], [`recompute!`] and the other macros of this crate, which you can
/// also write by hand. [`Policy`](crate::Policy) describes the policy options, and a
/// [`Config`](crate::Config) changes them without recompiling.
///
/// # Reference
pub use tch_checkpoint_macros::checkpoint;

/// Pairs each layer of a loop with its [`Turn`](crate::Turn).
///
/// ```no_run
/// use tch::Tensor;
/// use tch::nn::{Linear, Module};
/// use tch_checkpoint::{layers, recompute};
///
/// fn forward(blocks: &[Linear], mut x: Tensor) -> Tensor {
///     for (turn, block) in layers!(blocks, every = 2) {
///         x = recompute!(turn, block.forward(&x).relu());
///     }
///     x
/// }
/// ```
pub use tch_checkpoint_macros::layers;

/// Makes a [`Counter`](crate::Counter), which gives turns to a loop that has no iterator.
///
/// ```no_run
/// use tch::Tensor;
/// use tch::nn::{Linear, Module};
/// use tch_checkpoint::{counter, recompute};
///
/// fn forward(mut stack: Vec<&Linear>, mut x: Tensor) -> Tensor {
///     let mut turns = counter!(name = "stack", first = 4);
///     while let Some(layer) = stack.pop() {
///         let turn = turns.next_turn();
///         x = recompute!(turn, layer.forward(&x).relu());
///     }
///     x
/// }
/// ```
pub use tch_checkpoint_macros::counter;

/// Checkpoints one call, and has that call's value.
///
/// ```no_run
/// use tch::nn::{Linear, Module};
/// use tch::{TchError, Tensor};
/// use tch_checkpoint::{layers, recompute};
///
/// fn forward(blocks: &[Linear], head: &impl Module, mut x: Tensor) -> Result<Tensor, TchError> {
///     for (turn, block) in layers!(blocks) {
///         x = recompute!(turn, block.forward(&x).f_relu())?;
///     }
///     Ok(recompute!(head.forward(&x), keep = "matmul"))
/// }
/// ```
pub use tch_checkpoint_macros::recompute;

/// Checkpoints the rest of a loop's body.
///
/// ```no_run
/// use tch::Tensor;
/// use tch::nn::{LayerNorm, Linear, Module};
/// use tch_checkpoint::{layers, round};
///
/// fn forward(blocks: &[(LayerNorm, Linear)], mut x: Tensor) -> Tensor {
///     for (turn, (norm, linear)) in layers!(blocks) {
///         round!(turn, linear);
///         let normed = norm.forward(&x);
///         x = &x + linear.forward(&normed).relu();
///     }
///     x
/// }
/// ```
pub use tch_checkpoint_macros::round;

/// Checkpoints each call of a function that is given to `fold` by its name.
///
/// ```no_run
/// use tch::Tensor;
/// use tch::nn::{Linear, Module};
/// use tch_checkpoint::{each_round, layers};
///
/// fn step(x: Tensor, block: &Linear) -> Tensor {
///     block.forward(&x).relu()
/// }
///
/// fn forward(blocks: &[Linear], x: Tensor) -> Tensor {
///     layers!(blocks).fold(x, each_round!(step))
/// }
/// ```
pub use tch_checkpoint_macros::each_round;

/// Checkpoints the layers that a chain of calls adds to a `Sequential` or a `SequentialT`.
///
/// ```no_run
/// use tch::nn::{self, Linear, Sequential};
/// use tch_checkpoint::{add_layers, layers};
///
/// fn build(blocks: Vec<Linear>, head: Linear) -> Sequential {
///     let mut seq = nn::seq();
///     for (turn, block) in layers!(blocks, every = 2) {
///         seq = add_layers!(turn, seq.add(block).add_fn(|x| x.gelu("none")));
///     }
///     add_layers!(seq.add(head).add_fn(|x| x.tanh()))
/// }
/// ```
///
/// For one layer at a time, [`SequentialExt`](crate::SequentialExt) does the same with methods.
///
pub use tch_checkpoint_macros::add_layers;

/// Checkpoints all that follows in a function, until its [`Guard`](crate::Guard) is dropped.
///
/// ```no_run
/// use tch::Tensor;
/// use tch::nn::{Linear, Module};
/// use tch_checkpoint::whole;
///
/// struct FeedForward {
///     up: Linear,
///     down: Linear,
/// }
///
/// impl FeedForward {
///     fn forward(&self, x: &Tensor) -> Tensor {
///         let _region = whole!(Self, keep = "matmul");
///         let hidden = self.up.forward(x).gelu("none");
///         self.down.forward(&hidden)
///     }
/// }
/// ```
pub use tch_checkpoint_macros::whole;

/// Runs a layer on a few tokens at a time, as [`tiled`](crate::tiled) runs a closure.
///
/// ```no_run
/// use tch::Tensor;
/// use tch::nn::Module;
/// use tch_checkpoint::tile;
///
/// // `x` has the shape `[batch, tokens, features]`.
/// fn feed_forward(mlp: &impl Module, x: &Tensor) -> Tensor {
///     x + tile!(mlp.forward(x), tile = 2048)
/// }
/// ```
pub use tch_checkpoint_macros::tile;

/// Runs a cross-entropy in chunks of rows, so that it needs little memory beside the logits.
///
/// ```no_run
/// use tch::{Kind, Tensor};
/// use tch_checkpoint::cross_entropy;
///
/// fn loss(logits: &Tensor, labels: &Tensor, classes: i64) -> Tensor {
///     cross_entropy!(
///         logits.to_kind(Kind::Float).view([-1, classes]).cross_entropy_for_logits(labels)
///     )
/// }
/// ```
///
/// [`linear_cross_entropy`](crate::linear_cross_entropy) needs less still, because it never makes all
/// the logits. Its result can differ from the plain call's in the last bits.
///
pub use tch_checkpoint_macros::cross_entropy;

/// Checkpoints one call with the [reentrant](crate::reentrant()) scheme, which runs its Rust code again.
///
/// ```no_run
/// use tch::Tensor;
/// use tch::nn::{Linear, Module};
/// use tch_checkpoint::{Shared, layers, rerun};
///
/// fn forward(blocks: &[Shared<Linear>], mut x: Tensor) -> Tensor {
///     for (turn, block) in layers!(blocks, every = 2) {
///         x = rerun!(turn, block.forward(&x));
///     }
///     x
/// }
/// ```
pub use tch_checkpoint_macros::rerun;

/// Implements the trait [`Tensors`](trait@crate::Tensors), so that a reentrant layer can take or return the type.
///
/// ```no_run
/// use tch::Tensor;
/// use tch_checkpoint::Tensors;
///
/// #[derive(Tensors)]
/// enum Mask {
///     Causal,
///     Given(Tensor),
///     Window(#[tensors(clone)] std::ops::Range<i64>),
/// }
/// ```
pub use tch_checkpoint_macros::Tensors;
