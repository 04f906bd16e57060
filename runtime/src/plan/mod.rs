//! From a graph and a policy: where each value is placed, and what backward runs. No tensors.

pub(crate) mod budget;
pub(crate) mod coverage;
pub(crate) mod peak;
pub(crate) mod placement;
pub(crate) mod schedule;
