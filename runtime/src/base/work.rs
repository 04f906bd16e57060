//! Counts the runtime's bookkeeping, so that a test can show how it grows without timing it.

use std::sync::atomic::{AtomicU64, Ordering};

static VISITED_ENTRIES: AtomicU64 = AtomicU64::new(0);

/// Notes that a loop whose length is not fixed has visited this many entries.
pub(crate) fn count(entries: usize) {
    VISITED_ENTRIES.fetch_add(entries as u64, Ordering::Relaxed);
}

/// How many entries the runtime's loops have visited in this process.
pub fn work() -> u64 {
    VISITED_ENTRIES.load(Ordering::Relaxed)
}
