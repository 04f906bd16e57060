//! Counts bookkeeping, so that a test can show how it grows without timing it.

use std::sync::atomic::{AtomicU64, Ordering};

static WORK: AtomicU64 = AtomicU64::new(0);

/// A loop whose length is not fixed has visited this many entries.
pub(crate) fn count(entries: usize) {
    WORK.fetch_add(entries as u64, Ordering::Relaxed);
}

/// How many entries the runtime's loops have visited in this process.
pub fn work() -> u64 {
    WORK.load(Ordering::Relaxed)
}
