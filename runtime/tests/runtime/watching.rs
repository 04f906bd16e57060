//! What a trainer's logger and a maintainer get to see. Both are settings of the whole process, so
//! each test runs again in a process of its own.

use std::process::Command;
use std::sync::mpsc;
use std::{env, thread};

use tch_checkpoint::{
    Budget, Keep, Policy, WarningKind, checkpoint_with, last_step, set_warning_sink,
};

use crate::support::*;

const IS_CHILD: &str = "IS_WATCHED_CHILD";

/// Runs `program` in a new process with this `TCH_CHECKPOINT`, and returns what the runtime printed.
/// In that process it returns nothing.
fn printed_by(switches: &str, program: impl FnOnce()) -> Option<String> {
    if env::var_os(IS_CHILD).is_some() {
        program();
        return None;
    }
    let mut test = Command::new(env::current_exe().unwrap());
    test.args(["--exact", thread::current().name().unwrap()]);
    let output = test
        .env(IS_CHILD, "1")
        .env("TCH_CHECKPOINT", switches)
        .output()
        .unwrap();
    let summary = String::from_utf8_lossy(&output.stdout);
    assert!(summary.contains("ok. 1 passed"), "{summary}");
    Some(String::from_utf8(output.stderr).unwrap())
}

#[test]
fn a_sink_hears_each_warning_once_in_place_of_standard_error() {
    let printed = printed_by("on", || {
        let (sender, heard) = mpsc::channel();
        set_warning_sink(move |warning| sender.send(warning.clone()).unwrap());
        let policy = Policy::new().keep(Keep::Matmul).budget(Budget::Bytes(1000));
        for _ in 0..3 {
            let x = input() * 2.0;
            total(&checkpoint_with(&policy, || x.sin().cos())).backward();
            assert_eq!(last_step().warnings.len(), 2);
        }
        let heard = Vec::from_iter(heard.try_iter());
        let kinds = Vec::from_iter(heard.iter().map(|warning| warning.kind()));
        assert_eq!(kinds, [WarningKind::BudgetUnmet, WarningKind::KeepUnused]);
        for warning in heard {
            assert!(warning.place().unwrap().contains("watching.rs"));
            assert!(last_step().warnings.contains(&warning.to_string()));
        }
    });
    assert!(printed.is_none_or(|printed| !printed.contains("tch-checkpoint:")));
}

#[test]
fn a_trace_shows_the_tape_and_a_value_that_is_evicted_and_replayed() {
    let Some(printed) = printed_by("trace", || {
        let (x, weight) = (leaf(&[64, 64]), leaf(&[64, 64]));
        // The product and its sine are saved, and there is room for one of them.
        let policy = Policy::new().budget(Budget::Percent(50.0));
        total(&checkpoint_with(&policy, || x.matmul(&weight).sin().cos())).backward();
    }) else {
        return;
    };
    let mut rest = printed.as_str();
    for event in [
        "keep v2 (16.0 KiB) as spare",
        "keep v3 (16.0 KiB) as spare",
        "evict v3 (16.0 KiB)",
        "forward has ended with this tape:\nregion 0 at ",
        "\n  v0 (16.0 KiB, held)\n  v1 (16.0 KiB, held)\n  v2 (16.0 KiB, saved, kept as spare",
        " = mm(v0, v1)\n  v3 (16.0 KiB, saved) = sin(v2)\n",
        "replay v3 = sin",
    ] {
        let Some((_, after)) = rest.split_once(event) else {
            panic!("no {event:?} in its place in:\n{printed}");
        };
        rest = after;
    }
    assert!(!printed.contains("replay v2"));
}
