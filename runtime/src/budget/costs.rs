//! How long operators take.

use std::time::Duration;

use rustc_hash::FxHashMap;

/// An operator, and the bytes that it reads and makes.
pub(crate) type CostKey = (&'static str, usize, usize);

/// The least time seen is the one with the least noise.
#[derive(Default)]
pub(crate) struct Costs {
    measured: FxHashMap<CostKey, u64>,
    nanoseconds_per_byte: FxHashMap<&'static str, f64>,
}

impl Costs {
    const MOST_ENTRIES: usize = 1 << 16;

    pub(crate) fn note(&mut self, key: CostKey, time: Duration) {
        if self.measured.len() == Self::MOST_ENTRIES {
            self.measured.clear();
        }
        let least = self.measured.entry(key).or_insert(u64::MAX);
        *least = (*least).min(time.as_nanos() as u64);
        self.nanoseconds_per_byte
            .insert(key.0, *least as f64 / (key.1 + key.2 + 1) as f64);
    }

    /// An accelerator is timed only on the first step, so later shapes are estimated.
    pub(crate) fn of(&self, key: CostKey) -> u64 {
        let estimate = || {
            let rate = self.nanoseconds_per_byte.get(key.0).copied().unwrap_or(0.0);
            (rate * (key.1 + key.2) as f64) as u64
        };
        self.measured
            .get(&key)
            .copied()
            .unwrap_or_else(estimate)
            .max(1)
    }
}
