//! Runs a cross-entropy in chunks of rows, with the plain call's loss and gradients in every bit.
//!
//! # Why
//!
//! In a language model the logits are the largest tensor, and a plain loss makes several more of
//! their size: a copy in fp32, the log-probabilities, and a gradient for each. That is 12 bytes for
//! each bf16 logit. In chunks, only the logits and their gradient are ever whole, which is 4.
//!
//! # How
//!
//! `cross_entropy!` turns the casts, the softmax and the loss of one expression into calls of a
//! [`Loss`]. A cast or a softmax is only noted, and returns a stand-in of the same shape and
//! strides, on which the user's reshapes run as they are written. The last call does the work:
//!
//! 1. [`chunks`] cuts the logits into runs of rows.
//! 2. Each chunk is a region. It runs the [`deferred`] steps, and picks one number from each row.
//!    So backward replays one chunk's log-probabilities at a time.
//! 3. [`reduce`] adds up those numbers for all rows at once.
//! 4. In backward, each chunk writes its gradient into its rows of one buffer.
//!
//! # Why the bits are the same
//!
//! - A cast, a softmax and picking a label's entry each treat every row alone, and each chunk runs
//!   the plain call's own kernels for them.
//! - CUDA's softmax adds in an order that depends on where a row begins, so each row of a chunk
//!   begins at the same distance from an aligned address as it does in the whole.
//! - The sum over the rows is the only step that mixes them, and it is not chunked.
//! - Autograd's graph has the plain graph's form for each row, so a double backward agrees too.
//!
//! A call that falls outside these rules runs as it is written.

mod call;
mod chunks;
mod deferred;
mod reduce;

pub use self::call::Loss;
