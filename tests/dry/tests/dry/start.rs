//! What a program does before its first region.

use std::process::Command;

use tch::{Cuda, Kind};
use tch_checkpoint::{checkpoint, last_step, load_cuda};

use crate::support::{in_new_process, leaf, on_dry_cuda, use_dry_cuda};

/// libtorch starts its device threads once, for whichever engine runs first.
#[test]
fn a_plain_backward_may_come_before_the_first_region() {
    on_dry_cuda(|| {
        let input = leaf(&[1024], Kind::Float);
        input.sum(None).backward();
        checkpoint(|| input.sin().cos()).sum(None).backward();
        assert_eq!(last_step().sites[0].replayed_operators, 1);
    });
}

/// The first process gets the second's warnings.
fn warnings(prepare: fn(&mut Command), body: impl FnOnce()) -> Option<Vec<String>> {
    let stderr = in_new_process(prepare, body)?;
    let ours = stderr
        .lines()
        .filter(|line| line.starts_with("tch-checkpoint: "));
    Some(ours.map(str::to_owned).collect())
}

#[test]
fn load_cuda_is_silent_when_it_succeeds() {
    if let Some(warnings) = warnings(use_dry_cuda, || assert!(load_cuda() && load_cuda())) {
        assert_eq!(warnings, [""; 0]);
    }
}

#[test]
fn load_cuda_says_that_it_came_too_late() {
    let late = || assert!(!Cuda::is_available() && !load_cuda());
    if let Some(warnings) = warnings(use_dry_cuda, late) {
        assert!(
            matches!(&warnings[..], [one] if one.contains("before `load_cuda`")),
            "{warnings:?}"
        );
    }
}

#[test]
fn load_cuda_says_that_it_found_no_gpu() {
    let hide_gpus = |command: &mut Command| _ = command.env("CUDA_VISIBLE_DEVICES", "");
    if let Some(warnings) = warnings(hide_gpus, || assert!(!load_cuda())) {
        assert!(
            matches!(&warnings[..], [one] if one.contains("finds no GPU")),
            "{warnings:?}"
        );
    }
}
