//! Lets the observer free memory when an allocation fails, and tries the allocation again.

use crate::allocator::{empty_pool, is_forked_bystander};
use crate::observer::observer;
use crate::{Device, Error, Result};

/// An allocation that has failed.
pub struct OutOfMemory<'a> {
    /// Where it failed. This is unknown if it failed in a part of backward that nothing observed.
    pub device: Option<Device>,
    /// What libtorch said.
    pub message: &'a str,
    /// Whether the work that wanted the memory can be run again.
    pub can_repeat: bool,
    /// How often that work has failed so far.
    pub attempts: usize,
}

impl Error {
    /// Whether an allocator had no memory left. `tch` and `cxx` pass on only an error's text.
    pub fn is_out_of_memory(&self) -> bool {
        let first_line = self.0.lines().next().unwrap_or_default();
        first_line.contains("out of memory. Tried to allocate")
            || first_line.contains("can't allocate memory")
    }
}

impl OutOfMemory<'_> {
    /// Succeeds if the work is to be run again. The error is the one for the user.
    pub(crate) fn report(&self) -> Result<()> {
        match observer() {
            Ok(observer) => observer.out_of_memory(self),
            Err(_) => Err(Error(self.message.to_owned())),
        }
    }
}

/// Runs `work`, and again after each failed allocation on `device` for which the observer has made
/// room. That happens only if it `can_repeat`, which means that a failed run leaves no trace.
pub fn retrying<T>(
    device: Device,
    can_repeat: bool,
    mut work: impl FnMut() -> Result<T>,
) -> Result<T> {
    let mut attempts = 0;
    loop {
        attempts += 1;
        match work() {
            // The CPU's allocator has done all of this by itself.
            Err(error) if !device.is_cpu() && error.is_out_of_memory() => {
                let failure = OutOfMemory {
                    device: Some(device),
                    message: &error.0,
                    can_repeat,
                    attempts,
                };
                failure.report()?;
            }
            outcome => return outcome,
        }
    }
}

pub(crate) fn after_failed_cpu_allocation(message: &str, attempts: usize) -> Result<()> {
    Error::catch(|| {
        if empty_pool() {
            return Ok(());
        }
        if is_forked_bystander() {
            return Err(Error(message.to_owned()));
        }
        let failure = OutOfMemory {
            device: Some(Device::CPU),
            message,
            can_repeat: true,
            attempts,
        };
        failure.report()?;
        // What the observer has freed went to the pool, and the system must have it.
        empty_pool();
        Ok(())
    })
}

pub(crate) fn explain_failed_backward(message: &str) -> String {
    let failure = OutOfMemory {
        device: None,
        message,
        can_repeat: false,
        attempts: 1,
    };
    match Error::catch(|| failure.report()) {
        Ok(()) => message.to_owned(),
        Err(Error(explanation)) => explanation,
    }
}
