//! Activation checkpointing for [`tch`]: trade compute for memory, with identical gradients.
//!
//! A checkpointed region runs once, frees the activations that autograd would have saved, and
//! replays the operators that made them during backward. The training loop does not change.
//!
//! ```
//! use tch::{Device, Kind, Tensor};
//! use tch_checkpoint::checkpoint;
//!
//! let x = Tensor::randn([8, 64], (Kind::Float, Device::Cpu)).set_requires_grad(true);
//! let y = checkpoint(|| x.sin().dropout(0.1, true).gelu("none"));
//! y.sum(Kind::Float).backward();
//! assert!(tch_checkpoint::last_step().sites[0].replayed_operators > 0);
//! ```
//!
//! The loss, every gradient, every buffer and the next random number are bit for bit those of the
//! plain run, or backward returns an error that names the cause.

#![forbid(unsafe_code)]

mod backward;
mod budget;
mod config;
mod fault;
mod held;
mod hooks;
mod inherit;
#[cfg(feature = "meter")]
pub mod memory;
mod mode;
mod offload;
mod operator;
mod reentrant;
mod region;
mod report;
mod sequential;
mod site;
mod step;
mod tape;
mod thread;

pub use tch_checkpoint_macros::{Tensors, checkpoint, counter, layers, recompute, rerun, whole};
pub use tch_checkpoint_policy::{Budget, Group, Keep, Offload, Policy, PolicyError};

pub use crate::budget::{BudgetCost, BudgetCosts, budget_costs};
#[cfg(feature = "clap")]
pub use crate::config::CheckpointArgs;
pub use crate::config::{Config, ConfigError, Rule};
pub use crate::mode::{Mode, mode, set_mode};
pub use crate::reentrant::{Shared, Tensors, is_recomputing, reentrant};
pub use crate::report::{Report, SiteReport};
pub use crate::sequential::SequentialExt;
pub use crate::step::last_step;

/// What generated code calls. It is not an API for users.
#[doc(hidden)]
pub mod __private {
    pub use tch::Tensor;

    pub use crate::inherit::{WithoutAttribute, check_reentrant};
    pub use crate::reentrant::{call_twice, own, share};
    pub use crate::region::Guard;
    pub use crate::site::{Counter, Layers, Options, Site, Turn};
}

/// Runs `region` once, and frees the activations that autograd would have saved in it.
///
/// Backward replays the operators that made them, never the closure. So the closure may borrow
/// anything and return anything, and its side effects happen once. Without grad mode, or with
/// checkpointing switched off, this only calls it.
#[track_caller]
pub fn checkpoint<T>(region: impl FnOnce() -> T) -> T {
    let site = site::Site::new(std::any::type_name_of_val(&region), "", &[]);
    site.lone().begin().end(region())
}

/// Like [`checkpoint()`], under a policy.
///
/// `every`, `first` and `group` count this call's runs since the last backward. If the policy is
/// not valid, backward returns the error; [`Policy::check`] finds it sooner.
///
/// ```
/// # use tch::{Device, Kind, Tensor};
/// use tch_checkpoint::{Keep, Policy, checkpoint_with};
///
/// # let x = Tensor::randn([8, 8], (Kind::Float, Device::Cpu)).set_requires_grad(true);
/// let policy = Policy::new().keep(Keep::Matmul);
/// let y = checkpoint_with(&policy, || x.matmul(&x).gelu("none").sin());
/// ```
#[track_caller]
pub fn checkpoint_with<T>(policy: &Policy, region: impl FnOnce() -> T) -> T {
    let site = site::Site::new(std::any::type_name_of_val(&region), "", &[]);
    site.whole().begin_with(policy).end(region())
}

/// Loads libtorch's CUDA library if it is installed, and says whether a GPU can be used.
///
/// The linker drops that library from a program that names none of its symbols, and `tch` then
/// reports no GPU. Call this first in `main`.
pub fn load_cuda() -> bool {
    tch_checkpoint_bridge::load_library_beside_libtorch("libtorch_cuda.so");
    tch::Cuda::is_available()
}
