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

// The core. `docs/architecture.md` is the map.
mod base;
mod engine;
mod graph;
mod keep;
mod op;
mod report;
mod site;
mod step;
mod storage;
mod tape;

// The add-ons, which use the core. The core never names them.
mod add_ons;
mod loss;
mod offload;
mod ranks;
mod reentrant;
mod sequential;
mod slices;
mod tiles;

pub use tch_checkpoint_macros::{
    Tensors, add_layers, checkpoint, counter, cross_entropy, each_round, layers, recompute, rerun,
    round, tile, whole,
};
pub use tch_checkpoint_policy::{Budget, Group, Keep, Offload, Peak, Policy, PolicyError};

pub use crate::base::error::ConfigError;
pub use crate::base::mode::{Mode, mode, set_mode};
pub use crate::engine::cuda::load_cuda;
pub use crate::engine::recomputing::is_recomputing;
pub use crate::engine::step_end::last_step;
#[cfg(feature = "c10d")]
pub use crate::ranks::ProcessGroup;
pub use crate::ranks::{TensorParallelGroup, replicated_write, set_tensor_parallel_group};
pub use crate::reentrant::{Shared, Tensors, reentrant};
#[cfg(feature = "meter")]
pub use crate::report::memory;
pub use crate::report::{
    LastingReport, PeakReport, Report, SiteReport, Warning, WarningKind, set_warning_sink,
};
pub use crate::sequential::SequentialExt;
#[cfg(feature = "clap")]
pub use crate::site::config::CheckpointArgs;
pub use crate::site::config::{Config, Rule};
pub use crate::site::survey::{BudgetCost, BudgetCosts, budget_costs};
pub use crate::storage::writes::foreign_write;
pub use crate::tiles::{
    LinearCrossEntropy, assume_independent_rows, f_linear_cross_entropy, f_tiled, f_tiled_sum,
    linear_cross_entropy, tiled, tiled_sum,
};

/// What generated code calls. It is not an API for users.
#[doc(hidden)]
pub mod __private {
    pub use tch::Tensor;

    pub use crate::base::site::check::without_routine_checks;
    pub use crate::base::work::work;
    pub use crate::engine::guard::Guard;
    pub use crate::loss::Loss;
    pub use crate::reentrant::{call_twice, own, share};
    pub use crate::site::adding::Adding;
    pub use crate::site::inherit::{WithoutAttribute, check_reentrant};
    pub use crate::site::{Counter, Layers, Options, Site, Turn, each_round};
    pub use crate::tiles::{TileInput, call_in_tiles, or_panic, same_for_each_tile};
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
