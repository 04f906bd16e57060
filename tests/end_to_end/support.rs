//! What the tests share.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use xtask::built::Built;
use xtask::command::cargo;
use xtask::setup::PYTHON_VARIABLE;

/// The workspace's programs and libraries.
pub(crate) static BUILT: LazyLock<Built> = LazyLock::new(|| Built::workspace(cargo()).unwrap());

/// Must be held to use libtorch in this process, which has one generator, meter and mode.
pub(crate) fn lock_libtorch() -> MutexGuard<'static, ()> {
    static LIBTORCH: Mutex<()> = Mutex::new(());
    LIBTORCH.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The Python that has PyTorch.
pub(crate) fn interpreter() -> PathBuf {
    let named = env::var_os(PYTHON_VARIABLE).map(PathBuf::from);
    named.unwrap_or_else(|| panic!("{PYTHON_VARIABLE} is not set: run `cargo xtask setup`"))
}

/// A script in `python/`, to be run.
pub(crate) fn python(script: &str) -> Command {
    let scripts = Path::new(env!("CARGO_MANIFEST_DIR")).join("end_to_end/python");
    let mut python = Command::new(interpreter());
    python.arg(scripts.join(script));
    python
}

/// Runs a command that must succeed, and returns its standard output.
#[track_caller]
pub(crate) fn succeed(command: &mut Command) -> String {
    let (output, [stdout, stderr]) = run(command);
    assert!(
        output.status.success(),
        "{}\n{stdout}{stderr}",
        output.status
    );
    print!("{stdout}");
    stdout
}

/// Runs a command that must end in an error and not in a panic, and returns that error.
#[track_caller]
pub(crate) fn fail(command: &mut Command) -> String {
    let (output, [stdout, stderr]) = run(command);
    let refused = matches!(output.status.code(), Some(1 | 2));
    assert!(refused, "{}\n{stdout}{stderr}", output.status);
    stderr
}

fn run(command: &mut Command) -> (Output, [String; 2]) {
    let output = command.output().unwrap();
    let text = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).into());
    (output, text)
}
