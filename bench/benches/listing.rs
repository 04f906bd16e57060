//! Times `--list` on rust-bert against `rustfmt --check`, and on ten copies of it.
//!
//! `cargo bench --workspace --bench listing`

#[path = "../../rewriter/tests/cli/registry.rs"]
mod registry;

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::Result;

const RUNS: usize = 7;
const COPIES: usize = 10;

fn main() -> Result<()> {
    let rewriter = xtask::bench::optimised_rewriter()?;
    let bert = registry::published("rust-bert", "0.23.0");
    let sources = bert.path().join("src");
    let copies = bert.path().join("copies");
    for copy in 0..COPIES {
        registry::copy_folder(&sources, &copies.join(copy.to_string()));
    }

    let mut rustfmt = Command::new("rustfmt");
    rustfmt
        .args(["--check", "--edition=2018"])
        .arg(sources.join("lib.rs"));
    let mut one_thread = list(&rewriter, &sources);
    one_thread.env("RAYON_NUM_THREADS", "1");
    let [rustfmt, one_thread, once, tenfold] = medians([
        rustfmt,
        one_thread,
        list(&rewriter, &sources),
        list(&rewriter, &copies),
    ]);

    println!("rustfmt --check     {rustfmt:>8.2?}");
    let row = |name, time: Duration, base, of| {
        println!(
            "{name:<20}{time:>8.2?}  {:.2} x {of}",
            time.div_duration_f64(base)
        )
    };
    row("--list", once, rustfmt, "rustfmt");
    row("--list, one thread", one_thread, rustfmt, "rustfmt");
    row("--list, ten copies", tenfold, once, "one copy");
    Ok(())
}

fn list(rewriter: &Path, folder: &Path) -> Command {
    let mut list = Command::new(rewriter);
    list.args(["--list", "--quiet"]).arg(folder);
    list
}

/// The commands take turns, so that a busy moment slows them all.
fn medians<const N: usize>(mut commands: [Command; N]) -> [Duration; N] {
    let mut times = [const { Vec::new() }; N];
    for _ in 0..RUNS {
        for (command, times) in commands.iter_mut().zip(&mut times) {
            let start = Instant::now();
            let status = command
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .status()
                .unwrap();
            times.push(start.elapsed());
            // rustfmt exits with 1 after a full run in which it found something to format.
            assert!(
                matches!(status.code(), Some(0 | 1)),
                "{command:?}: {status}"
            );
        }
    }
    times.map(|mut times| {
        times.sort();
        times[RUNS / 2]
    })
}
