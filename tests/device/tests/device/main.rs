//! Tests on the simulated device, and others that need C++.

mod checks;
mod extensions;
mod offload;
mod replay;
mod rounding;
mod support;
