//! A thread's context, libtorch's hooks, and backward passes.

pub(crate) mod backward;
pub(crate) mod context;
mod exposure;
mod foresight;
mod forward;
pub(crate) mod hooks;
pub(crate) mod saved;
mod settle;
