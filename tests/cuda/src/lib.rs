//! The layers and settings that are checked on a GPU, and on dry CUDA in every test run.

mod cases;
mod layers;
mod scheme;
pub mod switches;

pub use cases::{CASES, Case};
pub use layers::{LENGTH, Layer, WIDTH};
pub use scheme::Scheme;
