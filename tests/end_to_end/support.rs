//! What the tests share.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::{env, fs};

use tch::{Device, Tensor, nn};
use tch_checkpoint::{Mode, SiteReport};
use tch_checkpoint_examples::step::Step;
use xtask::built::Built;
use xtask::command::{cargo, dependency};
use xtask::setup::PYTHON_VARIABLE;

/// The workspace's programs and libraries.
pub(crate) static BUILT: LazyLock<Built> = LazyLock::new(|| Built::workspace(cargo()).unwrap());

/// Must be held to use libtorch in this process, which has one generator, meter and mode.
pub(crate) fn lock_libtorch() -> MutexGuard<'static, ()> {
    static LIBTORCH: Mutex<()> = Mutex::new(());
    LIBTORCH.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The width of the input that [`compare_with_plain`] gives.
pub(crate) const WIDTH: i64 = 32;

/// Trains a new model for a step with checkpointing off, and another with it on. Checks that both
/// give the same bits and that the second holds less, and returns its sites.
#[track_caller]
pub(crate) fn compare_with_plain<M>(
    new: impl Fn(&nn::Path) -> M,
    forward: impl Fn(&M, Tensor) -> Tensor,
) -> Vec<SiteReport> {
    let _libtorch = lock_libtorch();
    let [plain, checkpointed] = [Mode::Off, Mode::On].map(|mode| {
        tch_checkpoint::set_mode(mode);
        tch::manual_seed(0);
        let variables = nn::VarStore::new(Device::Cpu);
        let model = new(&variables.root());
        let input = variables.root().randn_standard("input", &[64, WIDTH]);
        Step::run(&variables, 1, || forward(&model, input.sin()).sum(None))
    });
    assert_eq!(plain.outcome.difference(&checkpointed.outcome), None);
    let (before, after) = (plain.cost.held, checkpointed.cost.held);
    assert!(
        10 * after < 9 * before,
        "{after} of {before} bytes are held"
    );
    tch_checkpoint::last_step().sites
}

/// A file of tch's own models, from cargo's registry.
pub(crate) fn vision_model(file: &str) -> String {
    let tch = dependency(cargo(), "tch").unwrap();
    let source = fs::read_to_string(tch.join("src/vision").join(file)).unwrap();
    // Only tch itself may add a method to `Tensor`, so outside it that takes a trait.
    let swish = "trait Swish { fn swish(&self) -> Tensor; }\nimpl Swish for Tensor {";
    source.replace("impl Tensor {", swish)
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

/// Runs a command, and returns its standard output and standard error too.
pub(crate) fn run(command: &mut Command) -> (Output, [String; 2]) {
    let output = command.output().unwrap();
    let text = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).into());
    (output, text)
}

/// The number after `label` on each line. Losses are printed with all their bits.
pub(crate) fn column(log: &str, label: &str) -> Vec<f32> {
    let after = log.lines().map(|line| line.split_once(label).unwrap().1);
    let numbers = after.map(|rest| rest.split_whitespace().next().unwrap());
    numbers.map(|number| number.parse().unwrap()).collect()
}
