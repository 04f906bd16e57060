//! `cargo xtask demo`.

use anyhow::Result;

use crate::built::Built;
use crate::command::Run;
use crate::scratch::Scratch;

/// The source of the plain BERT encoder.
pub const ENCODER: &str = include_str!("../../examples/src/bert/encoder.rs");

const MAIN: &str = include_str!("../../examples/demo/main.rs");

/// Rewrites a copy of the encoder, shows how, and trains it beside the original.
pub(crate) fn run(built: &Built) -> Result<()> {
    let scratch = Scratch::new(built, MAIN)?;
    scratch.write("encoder.rs", ENCODER)?;
    println!("Rewriting a copy of examples/src/bert/encoder.rs\n");
    scratch.rewriter("encoder.rs")?.arg("--diff").run()?;
    // Captured, since its advice about a file without a package is not for the demo's user.
    let mut rewriter = scratch.rewriter("encoder.rs")?;
    rewriter.arg("--message-format=json").read()?;
    println!("\nBuilding the copy");
    scratch.build()?.run()
}
