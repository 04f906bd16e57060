//! The site finder, which decides what to checkpoint in a function.
//!
//! It takes a function's syntax tree and the user's options, and returns [`Findings`]: the sites to
//! wrap, a reason for each loop that it left alone, and other code that the user might want to
//! wrap. It changes no code. The module `shape` turns its sites into insertions.
//!
//! # An example
//!
//! ```text
//! fn forward(&self, mut x: Tensor) -> Tensor {
//!     for layer in &self.layers {
//!         x = (&x + layer.forward(&x)).relu();
//!     }
//!     self.head.forward(&x)
//! }
//! ```
//!
//! The signature says that `x` is a tensor. The loop's header says that `layer` is another element
//! of `layers` in each *round*, which is one pass through the loop's body. So `layer.forward(&x)`
//! calls another layer each time, and the loop is a *site*, a place to wrap. The site's *region*,
//! the code that is checkpointed, is the call with the sum and the `relu` around it. `self.head`
//! is no element of a container, so its call is only a *candidate*, which the rewriter can suggest.
//!
//! `shape` then gives each round a *turn*, from which the policy decides whether to checkpoint it:
//!
//! ```text
//! for (turn, layer) in tch_checkpoint::layers!(&self.layers) {
//!     x = tch_checkpoint::recompute!(turn, (&x + layer.forward(&x)).relu());
//! }
//! ```
//!
//! # Stages
//!
//! 1. **Choose the options.** `function` lays a function's own attribute over the options of the
//!    `impl` or of the rewriter's run.
//! 2. **Walk the body.** `walk` visits each expression, and keeps its state in `state::Walker`.
//!    `scopes` holds a `fact::Fact` for each variable, and `infer` derives one for any expression.
//!    `header` recognises loops, and `flow` follows a value from one round to the next. The walk
//!    offers what it meets to `marks`, `builders`, `regions`, `tiles`, `losses` and `candidates`.
//!    A call that stands alone becomes a site at once, and a layer's call is added to its loop.
//! 3. **Finish the loops,** inner ones first, now that their whole bodies are known. `builders`
//!    and `rounds` choose each loop's final regions, and `loops` makes the site or gives a reason.
//! 4. **Fall back.** If the functions have no region, and the caller allows it, `function` makes
//!    each forward method one region.
//!
//! # Rules
//!
//! - **Look at one function at a time, and use no types.** An attribute sees no more than that, and
//!   the rewriter has to find the same sites as the attribute. So the finder guesses from
//!   signatures, from how values move, and from the names in `vocabulary`. It can afford to guess,
//!   because in the default scheme a region's code runs only once. A wrong guess then costs memory
//!   or time, and not a gradient.
//! - **A loop is a site only if its layer changes from round to round.** A loop that calls the same
//!   model each time usually runs over batches or tokens. The user can mark one that does not.
//! - **A region takes in the chain and the residual sum around its call.** What autograd saves
//!   outside a region stays in memory, so the region should end at the round's result.
//! - **A round with other tensor work is one region,** for the same reason. Only its calls are
//!   wrapped if it also holds code that must stay outside, such as a skipped statement or a
//!   backward pass.
//! - **A reentrant region is the call alone,** since backward runs that code again.
//! - **A region uses a turn only where the turn's variable is in reach.** Otherwise the generated
//!   code would not compile. A `while` loop's condition is out of reach, for example.
//! - **A mark overrides the guesses, and a mark that cannot be followed is an error.** A *mark* is
//!   a `#[checkpoint]` on a statement, or a comment that stands for one. Ignoring it would let the
//!   user believe that the statement is checkpointed.

mod builders;
mod candidates;
mod fact;
mod findings;
mod flow;
mod function;
mod header;
mod infer;
mod kinds;
mod loops;
mod losses;
mod marks;
mod regions;
mod rounds;
mod scopes;
mod state;
mod tiles;
mod walk;

#[cfg(feature = "source")]
pub(crate) use findings::{CandidateExpr, Mark};
pub(crate) use findings::{
    Counting, Findings, Fold, Form, IteratorUse, LoopSite, Position, Region, Site,
};
#[cfg(feature = "source")]
pub(crate) use function::returned_values;
pub(crate) use function::{Function, Request, no_forward_code, survey};
#[cfg(feature = "source")]
pub use kinds::{CandidateKind, Kind, Reason};
#[cfg(feature = "source")]
pub(crate) use marks::value_of;
