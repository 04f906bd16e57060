//! What Linux says about this process.

use std::fs;

use anyhow::{Context, Result};

/// Linux counts a process's times in these on every architecture that libtorch supports.
const TICKS_IN_A_SECOND: f64 = 100.0;
/// The fields of `/proc/self/stat`, counted from the one after the name.
const USER_TIME_FIELD: usize = 11;
const KERNEL_TIME_FIELD: usize = 12;

/// The time of all its threads so far, in user and kernel mode.
pub fn cpu_seconds() -> Result<f64> {
    Ok(user_seconds()? + seconds_in_field(KERNEL_TIME_FIELD)?)
}

/// The same in user mode alone.
pub fn user_seconds() -> Result<f64> {
    seconds_in_field(USER_TIME_FIELD)
}

fn seconds_in_field(index: usize) -> Result<f64> {
    let status = fs::read_to_string("/proc/self/stat")?;
    let (_, after_name) = status.rsplit_once(')').context("no process name")?;
    let ticks = after_name.split_whitespace().nth(index);
    Ok(ticks.context("too few fields")?.parse::<f64>()? / TICKS_IN_A_SECOND)
}
