//! Tries the runtime's own work on a device again, after memory has been freed for it.

use tch_checkpoint_bridge::{self as bridge, Device};

use crate::base::error::{Error, Result};

/// As [`bridge::retrying`], for work that has the runtime's errors.
pub(crate) fn retrying<T>(
    device: Device,
    can_repeat: bool,
    mut work: impl FnMut() -> Result<T>,
) -> Result<T> {
    bridge::retrying(device, can_repeat, || match work() {
        Err(Error::OutOfMemory(error)) => Err(error),
        outcome => Ok(outcome),
    })?
}
