//! Tests on the simulated device, and others that need C++.

mod checks;
mod extensions;
mod offload;
mod out_of_memory;
mod replay;
mod rounding;
mod state;
mod support;
