//! The models that the benchmarks measure. The tests use them too.
//!
//! `src/bin` has the programs that the Python scripts in `driver` start, to compare with
//! PyTorch. `benches` has the benchmarks that need no PyTorch.

#![forbid(unsafe_code)]

pub mod classifier;
mod figures;
pub mod language_model;
pub mod llama;
pub mod process;
pub mod run;
pub mod transformer;
pub mod unet;
pub mod vit;
pub mod whole;

pub use figures::Figures;
