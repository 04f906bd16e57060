//! Connects libtorch to the tapes: each thread's context, the hooks, and the end of a step.
//!
//! libtorch calls [`hooks`] for each operator, each saved tensor and each backward pass. The thread's
//! [`context`] then says where that goes: to a tape, to an add-on that intercepts it, or nowhere.

pub(crate) mod backward;
pub(crate) mod context;
pub(crate) mod cuda;
mod exposure;
pub(crate) mod guard;
pub(crate) mod hooks;
mod out_of_memory;
pub(crate) mod recomputing;
pub(crate) mod refusal;
pub(crate) mod regions;
pub(crate) mod saved;
mod settle;
pub(crate) mod setup;
mod shared;
pub(crate) mod step_end;
