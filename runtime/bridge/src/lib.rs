//! The libtorch internals that `tch-checkpoint` needs and `tch` does not expose.
//!
//! This crate only translates, and holds all of the project's `unsafe` code. No C++ exception and
//! no Rust panic crosses it. It is not an API for users: it changes with `tch-checkpoint`.

mod allocator;
mod call;
mod cpu_pool;
mod device;
mod edge;
mod error;
mod ffi;
mod file;
mod handle;
mod layout;
mod observer;
mod out_of_memory;
mod passes;
mod rerun;
mod storage;
mod tensor;

pub use allocator::{
    CpuCounting, allocator_settings, can_unpin, manage_cpu_allocations, pooled_cpu_addresses,
    pooled_cpu_bytes, set_allocator_settings, take_recent_cpu_peak, trim_cpu_pool, trim_malloc,
};
pub use call::{Call, Captured, Generator, Replay};
pub use cpu_pool::step::{PooledStep, set_pool_may_grow};
pub use device::{Event, RandomState, benchmarks_convolutions, load_library_beside_libtorch};
pub use edge::{Edge, NodeMark, gradients_of, keeps_graph, without_cached_casts};
pub use error::{Contained, Error, Result};
pub use ffi::{Argument, Device, DeviceMemory, RawTensor, Schema, Stream, Usage, Weight};
pub use file::punch_hole;
pub use layout::Layout;
pub use observer::{
    Backward, Kernel, Observer, Saved, current_backward_id, current_node_name, install,
    is_grad_enabled, schemas, set_observing, unobserved,
};
pub use out_of_memory::{OutOfMemory, retrying};
pub use passes::RunningPass;
pub use rerun::{Rerun, ThreadState, attach_rerun, backward_from};
pub use storage::{Storage, StorageId, Version, WeakStorage};
pub use tensor::{Dense, WeakTensor};
