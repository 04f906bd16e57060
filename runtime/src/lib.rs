//! Activation checkpointing for [`tch`]: train in less memory, with identical gradients.
//!
//! Autograd saves each layer's activations until backward, and those often fill the device. A
//! checkpointed *region* of the model frees them instead, and backward makes them again by replaying
//! the operators that the region ran. Your Rust code runs once, and the training loop does not change.
//!
//! # Getting started
//!
//! Put [`#[checkpoint]`](macro@checkpoint) on the `impl` or the function that loops over your layers:
//!
//! ```
//! use tch::nn::{self, Module, OptimizerConfig};
//! use tch::{Device, Kind, Tensor};
//! use tch_checkpoint::checkpoint;
//!
//! struct Model {
//!     blocks: Vec<nn::Linear>,
//! }
//!
//! #[checkpoint]
//! impl Model {
//!     fn forward(&self, input: &Tensor) -> Tensor {
//!         let mut hidden = input.shallow_clone();
//!         for block in &self.blocks {
//!             hidden = block.forward(&hidden).gelu("none");
//!         }
//!         hidden
//!     }
//! }
//!
//! // Without this call, the linker's choices can hide a GPU from `tch`.
//! tch_checkpoint::load_cuda();
//! let device = Device::cuda_if_available();
//! let store = nn::VarStore::new(device);
//! let block = |index: usize| nn::linear(store.root() / index, 64, 64, Default::default());
//! let model = Model { blocks: (0..4).map(block).collect() };
//! let mut optimizer = nn::AdamW::default().build(&store, 1e-3)?;
//!
//! let batch = Tensor::randn([256, 64], (Kind::Float, device));
//! let loss = model.forward(&batch).square().mean(Kind::Float);
//! optimizer.backward_step(&loss);
//!
//! // The report says what each place in the source held, and what it replayed.
//! let report = tch_checkpoint::last_step();
//! println!("{report}");
//! assert!(report.sites[0].held_bytes < report.sites[0].saved_bytes);
//! # Ok::<(), tch::TchError>(())
//! ```
//!
//! To checkpoint any other code, give it to [`checkpoint()`] as a closure. The tool
//! `cargo checkpoint-rewrite` can also make the edits for you, in a whole project.
//!
//! Run a program with `TCH_CHECKPOINT=report` to print the report, or with `TCH_CHECKPOINT=off` to
//! compare it with the plain run.
//!
//! # What to use when
//!
//! | If | Use |
//! | --- | --- |
//! | The step should fit the device, with as little replay as that allows | `#[checkpoint(peak = "auto")]`, or `peak = "20GiB total"` for a limit that you know. See [`Peak`] |
//! | The model has no loop over layers | `#[checkpoint(whole, peak = "auto")]` on its forward |
//! | You want to choose what is replayed yourself | [`every`](Policy::every), [`keep`](Policy::keep) or [`budget`](Policy::budget) |
//! | The step does not fit a GPU even with every layer checkpointed | [`offload = "host"`](Policy::offload) beside `peak` |
//! | The logits of a language model take the memory | [`cross_entropy!`], or [`linear_cross_entropy`] for less still |
//! | One layer is too large on a long sequence | [`tile!`] or [`tiled`] |
//! | The model is a `Sequential` | [`add_layers!`] or [`SequentialExt`] |
//! | The options should change without recompiling | A [`Config`] |
//! | A kernel writes through a raw pointer | [`foreign_write`], or the [`reentrant()`] scheme |
//!
//! # What stays the same
//!
//! The loss, every gradient, every buffer and the next random number are bit for bit those of the
//! plain run. Replay is compared with forward, and if they differ, backward returns an error that
//! names the cause. There are three exceptions:
//!
//! - Tiles, [`linear_cross_entropy`] and the reentrant scheme may add in another order, which changes
//!   the last bits. None of them is used unless you ask for it.
//! - A kernel that does not repeat its own last bits in the plain run does not do so in replay either.
//! - A write through a raw pointer can go unnoticed, unless [`foreign_write`] declares it.
//!
//! The first region installs hooks in libtorch, which stay for the whole process. The crate is tested
//! on Linux. macOS, MPS and ROCm are untested, and the build refuses Windows outside WSL.
//!
//! # Cargo features
//!
//! | Feature | Adds |
//! | --- | --- |
//! | `toml` (default) | Configuration files, and the variable `TCH_CHECKPOINT_CONFIG` that names one |
//! | `clap` | `CheckpointArgs`, the policy options as flags of your trainer |
//! | `meter`, `svg` | `memory::Meter`, which reads the allocator's figures, and `memory::chart` |
//! | `c10d`, `nccl` | `ProcessGroup`, for tensor parallelism over Gloo and over NCCL |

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

pub use tch_checkpoint_policy::{Budget, Group, Keep, Offload, Peak, Policy, PolicyError};

pub use crate::base::error::ConfigError;
pub use crate::base::mode::{Mode, mode, set_mode};
pub use crate::engine::cuda::load_cuda;
pub use crate::engine::guard::Guard;
pub use crate::engine::recomputing::is_recomputing;
pub use crate::engine::step_end::last_step;
#[cfg(feature = "c10d")]
pub use crate::ranks::ProcessGroup;
pub use crate::ranks::{TensorParallelGroup, replicated_write, set_tensor_parallel_group};
pub use crate::reentrant::{Output, Shared, Tensors, reentrant};
#[cfg(feature = "meter")]
pub use crate::report::memory;
pub use crate::report::{
    LastingReport, PeakReport, Report, SiteReport, Warning, WarningKind, set_warning_sink,
};
pub use crate::sequential::SequentialExt;
#[cfg(feature = "clap")]
pub use crate::site::config::CheckpointArgs;
pub use crate::site::config::{Config, Rule};
pub use crate::site::macros::{
    Tensors, add_layers, checkpoint, counter, cross_entropy, each_round, layers, recompute, rerun,
    round, tile, whole,
};
pub use crate::site::survey::{BudgetCost, BudgetCosts, budget_costs};
pub use crate::site::{Counter, Layers, Turn};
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
///
/// ```
/// use tch::{Device, Kind, Tensor};
/// use tch_checkpoint::checkpoint;
///
/// let x = Tensor::randn([8, 64], (Kind::Float, Device::Cpu)).set_requires_grad(true);
/// let y = checkpoint(|| x.sin().dropout(0.1, true).gelu("none"));
/// y.sum(Kind::Float).backward();
/// assert!(tch_checkpoint::last_step().sites[0].replayed_operators > 0);
/// ```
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
