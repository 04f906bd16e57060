//! Preloaded into a program, this answers for the CUDA 13 runtime, the driver, cuBLAS and cuDNN.
//!
//! `api` has the exported functions, which only translate. `kernel` works out what a launch would
//! do, and `machine` keeps the devices' memory, clocks and log.

mod api;
mod kernel;
mod machine;
