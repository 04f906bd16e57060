//! Running a test on dry CUDA.

use std::process::Command;
use std::sync::LazyLock;
use std::{env, thread};

use tch::{Device, Kind, Tensor};
use xtask::built::Built;
use xtask::command::cargo;
use xtask::dry::preload;

pub(crate) const GPU: Device = Device::Cuda(0);
pub(crate) const MIB: usize = 1 << 20;
pub(crate) const GIB: usize = 1 << 30;
/// No other argument of a kernel looks like it.
pub(crate) const SEED: i64 = 0x5eed_5eed_5eed_5eed;

const IS_CHILD: &str = "TCH_CHECKPOINT_TEST_IS_CHILD";

/// The workspace's programs and libraries.
pub(crate) static BUILT: LazyLock<Built> = LazyLock::new(|| Built::workspace(cargo()).unwrap());

/// Runs the calling test's body on dry CUDA, with each kernel in the log.
pub(crate) fn on_dry_cuda(body: impl FnOnce()) {
    in_new_process(use_dry_cuda, || {
        assert!(tch_checkpoint::load_cuda());
        tch_checkpoint_dry_cuda::trace(SEED as u64);
        tch::manual_seed(SEED);
        body();
    });
}

pub(crate) fn use_dry_cuda(command: &mut Command) {
    preload(&BUILT, command).unwrap();
}

/// Starts the calling test again, so that its body has the devices and their caches to itself.
/// The first process gets the second's standard error.
pub(crate) fn in_new_process(prepare: fn(&mut Command), body: impl FnOnce()) -> Option<String> {
    if env::var_os(IS_CHILD).is_some() {
        body();
        return None;
    }
    let mut test = Command::new(env::current_exe().unwrap());
    test.args([thread::current().name().unwrap(), "--exact", "--nocapture"]);
    prepare(test.env(IS_CHILD, "yes"));
    let [stdout, stderr] = succeed(&mut test);
    assert!(stdout.contains(" 1 passed"), "{stdout}");
    Some(stderr)
}

/// Runs a command that must succeed, and returns its standard output and standard error.
#[track_caller]
pub(crate) fn succeed(command: &mut Command) -> [String; 2] {
    let output = command.output().unwrap();
    let texts = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    print!("{}", texts.concat());
    assert!(output.status.success(), "{}", output.status);
    texts
}

/// A tensor on the first GPU that needs a gradient.
pub(crate) fn leaf(shape: &[i64], kind: Kind) -> Tensor {
    Tensor::empty(shape, (kind, GPU)).set_requires_grad(true)
}
