//! Tells the user's code when an add-on runs it an extra time. A tape never does that.

use std::cell::Cell;

thread_local!(static IS_RECOMPUTING: Cell<bool> = const { Cell::new(false) });

/// Whether your code is running an extra time, as a reentrant layer's does inside backward.
///
/// Use it to skip a side effect in Rust, such as advancing a counter. Writes to tensors need no
/// such care: they are taken back.
pub fn is_recomputing() -> bool {
    IS_RECOMPUTING.get()
}

/// Runs the user's code an extra time.
pub(crate) fn as_recomputing<T>(code: impl FnOnce() -> T) -> T {
    let before = IS_RECOMPUTING.replace(true);
    scopeguard::defer!(IS_RECOMPUTING.set(before));
    code()
}
