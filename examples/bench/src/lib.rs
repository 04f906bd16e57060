//! The benchmark's models, which its part on dry CUDA shares.

#![forbid(unsafe_code)]

mod model;

pub use model::{Model, Shape, Sizes};
