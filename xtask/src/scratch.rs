//! Throw-away crates, for rewriting code and then running it.

use std::fs;
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use crate::built::Built;
use crate::command::{Run, rustc};

const DEPENDENCIES: [&str; 4] = ["anyhow", "tch", "tch_checkpoint", "tch_checkpoint_examples"];

/// A crate in a temporary folder, in the edition of tch itself.
///
/// It is compiled straight against the workspace's libraries: a cargo project of its own would
/// spend minutes on another torch-sys.
pub struct Scratch<'a> {
    folder: TempDir,
    built: &'a Built,
}

impl<'a> Scratch<'a> {
    /// A crate with this `main.rs`.
    pub fn new(built: &'a Built, main: &str) -> Result<Self> {
        let folder = TempDir::with_prefix("tch-checkpoint-scratch-")?;
        let scratch = Self { folder, built };
        scratch.write("main.rs", main)?;
        Ok(scratch)
    }

    /// Adds a source file.
    pub fn write(&self, file: &str, text: &str) -> Result<()> {
        Ok(fs::write(self.folder.path().join(file), text)?)
    }

    /// A file's text.
    pub fn read(&self, file: &str) -> Result<String> {
        Ok(fs::read_to_string(self.folder.path().join(file))?)
    }

    /// `cargo checkpoint-rewrite FILE`, to be run.
    pub fn rewriter(&self, file: &str) -> Result<Command> {
        let mut rewriter = self.built.program("cargo-checkpoint-rewrite")?;
        rewriter.current_dir(&self.folder);
        rewriter.args(["checkpoint-rewrite", file, "--allow-no-vcs"]);
        Ok(rewriter)
    }

    /// Compiles the crate and returns its program, to be run.
    pub(crate) fn build(&self) -> Result<Command> {
        self.program_from(self.compiler()?)
    }

    /// The same, but clippy compiles it, as `cargo xtask lint` cannot.
    pub fn lint_and_build(&self) -> Result<Command> {
        let mut clippy = self.on_main(Command::new("clippy-driver"), "2021")?;
        // tch's own models have such functions.
        clippy.args(["-Dwarnings", "-Aclippy::too_many_arguments"]);
        self.program_from(clippy)
    }

    /// The command that compiles the crate's program, to be run.
    pub fn compiler(&self) -> Result<Command> {
        self.on_main(rustc(), "2021")
    }

    /// Clippy on the crate as a library, to be run.
    pub fn clippy(&self, edition: &str) -> Result<Command> {
        let mut clippy = self.on_main(Command::new("clippy-driver"), edition)?;
        clippy.args(["--crate-type=lib", "--emit=metadata"]);
        Ok(clippy)
    }

    fn program_from(&self, mut compiler: Command) -> Result<Command> {
        compiler.run()?;
        self.built.with_libtorch(&self.folder.path().join("main"))
    }

    fn on_main(&self, compiler: Command, edition: &str) -> Result<Command> {
        let mut compiler = self.built.compiler(compiler, &DEPENDENCIES)?;
        compiler.arg(self.folder.path().join("main.rs"));
        compiler
            .args(["--edition", edition, "--out-dir"])
            .arg(self.folder.path());
        Ok(compiler)
    }
}
