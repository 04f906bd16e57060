//! Running other programs.

use std::env;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, Result, ensure};

/// The root of the checkout.
pub fn checkout() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

/// Cargo, started in the checkout as if from a shell.
pub fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(checkout());
    // Cargo set these for this program. Some build scripts watch them, and would run again.
    let inherited = ["CARGO_PKG_", "CARGO_MANIFEST_"];
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if inherited.iter().any(|prefix| text.starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// The files that git tracks or would track: those with these names, or else all.
pub(crate) fn sources(patterns: &[&str]) -> Result<Vec<String>> {
    let mut git = Command::new("git");
    git.current_dir(checkout());
    git.args(["ls-files", "--cached", "--others", "--exclude-standard"]);
    let listed = git.args(patterns).read()?;
    let present = listed.lines().filter(|path| checkout().join(path).exists());
    Ok(present.map(str::to_owned).collect())
}

/// Ways to run a command that must succeed.
pub trait Run {
    /// Runs it with this program's output.
    fn run(&mut self) -> Result<()>;

    /// Runs it and returns its standard output.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| cannot_start(self))?;
        check(self, status)
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stderr(Stdio::inherit()).output();
        let output = output.with_context(|| cannot_start(self))?;
        let text = String::from_utf8_lossy(&output.stdout).into_owned();
        check(self, output.status).inspect_err(|_| eprint!("{text}"))?;
        Ok(text)
    }
}

fn cannot_start(command: &Command) -> String {
    format!("cannot start `{}`", command.get_program().display())
}

fn check(command: &Command, status: ExitStatus) -> Result<()> {
    let name = Path::new(command.get_program()).file_name();
    let words = name.into_iter().chain(command.get_args().take(3));
    let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
    ensure!(status.success(), "`{}` failed ({status})", words.join(" "));
    Ok(())
}
