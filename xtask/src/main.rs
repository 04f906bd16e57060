//! The command line of `cargo xtask`.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use xtask::built::Built;
use xtask::compat::Release;
use xtask::setup::{Setup, TORCH_VERSION};

/// Each task first installs what it needs into ~/.cache/tch-checkpoint, or the folder named by
/// TCH_CHECKPOINT_CACHE. Set LIBTORCH or LIBTORCH_USE_PYTORCH to use a libtorch of your own.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install libtorch and point plain cargo commands at it
    Setup {
        /// The PyTorch release, which must be the one for the tch in Cargo.lock
        #[arg(long, value_name = "VERSION", default_value = TORCH_VERSION)]
        torch: String,
    },
    /// Rewrite a BERT encoder, and train it beside the original
    Demo,
    /// Run all tests
    Test {
        /// Passed on to the test binaries, such as a part of a test's name
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Check the format, lints, types and docs of the Rust, C++ and Python
    Lint,
    /// Run the runtime's tests on other releases of tch, each with its own libtorch
    Compat {
        /// Only these releases
        releases: Vec<Release>,
    },
    /// Build a folder that checks exactness and speed on a GPU host with PyTorch 2.11
    CudaBundle,
    /// Measure time and memory beside PyTorch
    #[command(disable_help_flag = true)]
    Bench {
        /// Passed on to the driver: see `cargo xtask bench --help`
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
}

fn run(task: Task) -> Result<()> {
    let setup = || Setup::for_checkout(TORCH_VERSION);
    match task {
        Task::Setup { torch } => Setup::for_checkout(&torch).map(drop),
        Task::Demo => xtask::demo::run(&Built::workspace(setup()?.cargo())?),
        Task::Test { arguments } => xtask::test::run(&setup()?, &arguments),
        Task::Lint => xtask::lint::run(&setup()?),
        Task::Compat { releases } => xtask::compat::run(&releases),
        Task::CudaBundle => xtask::cuda_bundle::run(),
        Task::Bench { arguments } => xtask::bench::run(&setup()?, &arguments),
    }
}

fn main() -> ExitCode {
    let Err(error) = run(Task::parse()) else {
        return ExitCode::SUCCESS;
    };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}
