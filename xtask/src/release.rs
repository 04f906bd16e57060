//! The supported releases of tch.

use std::fmt;

use clap::ValueEnum;
use clap::builder::PossibleValue;

/// A release of tch, with the PyTorch that it is made for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Release {
    pub(crate) tch: &'static str,
    pub(crate) torch: &'static str,
}

impl Release {
    pub(crate) const OLDEST: Self = Self::new("0.13.0", "2.0.0");
    /// The one that rust-bert takes.
    pub(crate) const OF_RUST_BERT: Self = Self::new("0.17.0", "2.4.0");
    /// The one that `cargo xtask lock-check` trains on.
    pub(crate) const OF_LOCK_CHECK: Self = Self::new("0.20.0", "2.7.0");
    pub(crate) const MIDDLE: Self = Self::new("0.24.0", "2.11.0");
    /// The one in `Cargo.lock`.
    pub(crate) const NEWEST: Self = Self::new("0.27.0", "2.15.0");

    pub(crate) const ALL: &[Self] = &[
        Self::OLDEST,
        Self::new("0.14.0", "2.1.0"),
        Self::new("0.15.0", "2.2.0"),
        Self::new("0.16.1", "2.3.0"),
        Self::OF_RUST_BERT,
        Self::new("0.18.1", "2.5.1"),
        Self::new("0.19.0", "2.6.0"),
        Self::OF_LOCK_CHECK,
        Self::new("0.22.0", "2.9.0"),
        Self::new("0.23.0", "2.10.0"),
        Self::MIDDLE,
        Self::new("0.26.0", "2.13.0"),
        Self::NEWEST,
    ];

    /// Whether the runtime's `c10d` feature builds on it.
    pub(crate) fn has_c10d(self) -> bool {
        self.tch >= Self::OF_RUST_BERT.tch
    }

    const fn new(tch: &'static str, torch: &'static str) -> Self {
        Self { tch, torch }
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tch {}", self.tch)
    }
}

impl ValueEnum for Release {
    fn value_variants<'a>() -> &'a [Self] {
        Self::ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let (series, _patch) = self.tch.rsplit_once('.')?;
        Some(PossibleValue::new(series))
    }
}
