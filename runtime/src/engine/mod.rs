//! A thread's context, libtorch's hooks, and backward passes.

pub(crate) mod backward;
pub(crate) mod context;
mod foresight;
mod forward;
pub(crate) mod hooks;
pub(crate) mod saved;
