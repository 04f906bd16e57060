//! The runtime's tests, in one binary because each one links libtorch.

mod aliasing;
mod cases;
mod errors;
mod heap;
mod lifetime;
mod offload;
mod support;
