//! Trains one whole run in a process of its own. It takes a `Run` and prints an `Outcome`, as JSON.

use std::env;

use anyhow::{Context, Result, ensure};
use tch_checkpoint_bench::run::Run;

fn main() -> Result<()> {
    ensure!(tch_checkpoint::load_cuda(), "this needs a GPU or dry CUDA");
    let run = env::args().nth(1).context("expected a run as JSON")?;
    let run: Run = serde_json::from_str(&run).context("cannot read the run")?;
    println!("{}", serde_json::to_string(&run.train()?)?);
    Ok(())
}
