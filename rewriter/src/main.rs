//! `cargo checkpoint-rewrite`: writes activation checkpointing into the sources of a tch project.

#![forbid(unsafe_code)]

mod advice;
mod args;
mod candidates;
mod cargo;
mod cargo_flags;
mod change;
mod dependency;
mod files;
mod flag_checks;
mod layout;
mod lock;
mod manifest;
mod package;
mod present;
mod report;
mod run;
mod rustfmt;
mod sources;
mod tally;
mod text;
mod toolchain;
mod vcs;
mod verify;

use std::process::ExitCode;

use args::Args;
use report::Reporter;

fn main() -> ExitCode {
    let args = Args::from_command_line();
    args.color().write_global();
    let reporter = Reporter::new(&args);
    match run::run(&args, &reporter) {
        Ok(run::Status::Fine) => ExitCode::SUCCESS,
        Ok(run::Status::WorkFound) => ExitCode::from(1),
        Err(error) => {
            reporter.error(&error);
            ExitCode::from(2)
        }
    }
}
