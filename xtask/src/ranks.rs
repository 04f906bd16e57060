//! `cargo xtask nccl` and `cargo xtask torchrun`.

use std::net::TcpListener;

use anyhow::{Context, Result};

use crate::built::Built;
use crate::command::Run;
use crate::setup::Setup;

const EXAMPLE: &str = "tensor_parallel";

/// Compiles the `nccl` feature, and links the example with it.
pub(crate) fn link_nccl(setup: &Setup) -> Result<()> {
    let mut cargo = setup.cargo();
    cargo.args(["build", "--workspace", "--example", EXAMPLE]);
    cargo.arg("--features=tch-checkpoint-examples/nccl");
    let built = Built::by(cargo)?;
    println!("{} is linked with NCCL", built.path(EXAMPLE)?.display());
    Ok(())
}

/// Runs the example on two processes that PyTorch's launcher starts.
pub(crate) fn torchrun(setup: &Setup) -> Result<()> {
    let python = setup
        .python()
        .context("torchrun needs PyTorch: unset LIBTORCH")?;
    let mut cargo = setup.cargo();
    cargo.args(["build", "--workspace", "--example", EXAMPLE]);
    let built = Built::by(cargo)?;
    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let mut torchrun = built.with_libtorch(python)?;
    torchrun.args([
        "-m",
        "torch.distributed.run",
        "--no-python",
        "--nproc-per-node=2",
    ]);
    torchrun.args(["--master-addr=127.0.0.1", &format!("--master-port={port}")]);
    torchrun.arg(built.path(EXAMPLE)?).run()
}
