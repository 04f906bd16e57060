//! The Rust side of the benchmark. `driver/bench.py` starts it.

mod report;
mod worker;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Parser;
use tch::Device;

/// The Rust side of `cargo xtask bench`.
#[derive(Parser)]
enum Task {
    /// Build a model, then run a step for each line of JSON on standard input
    Worker {
        /// The model's architecture and sizes, as JSON
        shape: String,
        /// The index of a CUDA device to use instead of the CPU
        #[arg(long)]
        cuda: Option<usize>,
        /// libtorch's CPU threads
        #[arg(long)]
        threads: i32,
    },
    /// Turn FOLDER/samples.json into results.md, results.json and results.svg beside it
    Report { folder: PathBuf },
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Worker {
            shape,
            cuda,
            threads,
        } => {
            if cuda.is_some() {
                tch_checkpoint::load_cuda();
            }
            tch::set_num_threads(threads);
            let shape = serde_json::from_str(&shape).context("cannot read the model's shape")?;
            worker::serve(&shape, cuda.map_or(Device::Cpu, Device::Cuda))
        }
        Task::Report { folder } => report::write(&folder),
    }
}
