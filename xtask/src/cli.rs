//! The command line of `cargo xtask`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::built::Built;
use crate::release::Release;
use crate::setup::Setup;
use crate::source::Source;
use crate::{
    acceptance, bench, bridge, compat, cuda_bundle, demo, dry, floors, install_check, lint,
    lock_check, ranks, test,
};

/// Each task first installs what it needs into ~/.cache/tch-checkpoint, or the folder named by
/// TCH_CHECKPOINT_CACHE. Set LIBTORCH or LIBTORCH_USE_PYTORCH to use a libtorch of your own,
/// except in the tasks that choose a release: compat, acceptance, lock-check and cuda-bundle.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install libtorch and point plain cargo commands at it
    Setup,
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
    /// Generate the bridge's C++ declarations, after a change to runtime/bridge/src/ffi.rs
    Bridge,
    /// Run the runtime's tests on other releases of tch, each with its own libtorch
    Compat {
        /// The releases [default: 0.13 0.17 0.24 0.27, and all with --doc-only]
        releases: Vec<Release>,
        /// Only type-check the runtime's Rust, which needs no libtorch
        #[arg(long)]
        doc_only: bool,
    },
    /// Rewrite rust-bert as published, and compare four of its models before and after
    Acceptance,
    /// Install the rewriter outside the checkout, and rewrite and train a new project's model
    InstallCheck {
        /// Where to install from [default: both]
        sources: Vec<Source>,
    },
    /// Fit the runtime into the lock files that tch shipped in four years, and train one project
    LockCheck {
        /// Leave out the training, which needs libtorch 2.7 and compiles for minutes
        #[arg(long)]
        resolve_only: bool,
    },
    /// Type-check the libraries with each dependency at the oldest version that they admit
    Floors,
    /// Build a folder that checks exactness and speed on a GPU host with PyTorch 2.11
    CudaBundle {
        /// Then run it here on dry CUDA, which shows faults of set-up and no value
        #[arg(long)]
        dry: bool,
    },
    /// Run the tensor-parallel example on two processes that torchrun starts
    Torchrun,
    /// Compile the `nccl` feature, and link the tensor-parallel example with it
    Nccl,
    /// Run a program on dry CUDA, which lets libtorch's CUDA code run without a GPU
    Dry {
        /// The program, where `python` is the one that has PyTorch
        program: PathBuf,
        /// Its arguments
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Measure time and memory beside PyTorch
    #[command(disable_help_flag = true)]
    Bench {
        /// Passed on to the driver: see `cargo xtask bench --help`
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
}

fn run(task: Task) -> Result<()> {
    let setup = Setup::for_checkout;
    match task {
        Task::Setup => setup().map(drop),
        Task::Demo => demo::run(&Built::workspace(setup()?.cargo())?),
        Task::Test { arguments } => test::run(&setup()?, &arguments),
        Task::Lint => lint::run(),
        Task::Bridge => bridge::run(),
        Task::Compat { releases, doc_only } if doc_only => compat::check(&releases),
        Task::Compat { releases, .. } => compat::test(&releases),
        Task::Acceptance => acceptance::run(),
        Task::InstallCheck { sources } => install_check::run(&setup()?, &sources),
        Task::LockCheck { resolve_only } => lock_check::run(resolve_only),
        Task::Floors => floors::run(),
        Task::CudaBundle { dry } => cuda_bundle::run(dry),
        Task::Torchrun => ranks::torchrun(&setup()?),
        Task::Nccl => ranks::link_nccl(&setup()?),
        Task::Dry { program, arguments } => dry::run(&setup()?, &program, &arguments),
        Task::Bench { arguments } => bench::run(&setup()?, &arguments),
    }
}

/// Runs the task that the command line names.
pub fn main() -> ExitCode {
    let Err(error) = run(Task::parse()) else {
        return ExitCode::SUCCESS;
    };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}
