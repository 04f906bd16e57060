//! The layers and settings that are checked on a GPU, and on dry CUDA in every test run.

mod cases;
mod layers;
mod plain_runs;
mod scheme;
pub mod switches;

pub use cases::{CASES, Case, RACING};
pub use layers::{LENGTH, Layer, WIDTH};
pub use plain_runs::{Likeness, PlainRuns};
pub use scheme::Scheme;
