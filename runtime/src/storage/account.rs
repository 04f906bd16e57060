//! Counts bytes by region, by site and by step.
//!
//! Bytes are counted by a [`Charge`], which lives exactly as long as they do. So no count can drift,
//! whether the bytes go by eviction, by backward or by a forward that is dropped.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::base::site::SiteInfo;
use crate::report::{Row, Warning, WarningKind};

/// Why some bytes are counted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Column {
    /// Autograd saved them, so the plain run would hold them. They need not be in memory.
    Saved,
    /// They are on the device because they cannot be replayed.
    Held,
    /// They are on the device by choice.
    Kept,
    /// They are off the device.
    Offloaded,
}

/// A number of bytes for each column.
#[derive(Default)]
pub(crate) struct ByteCounts([AtomicUsize; 4]);

impl ByteCounts {
    pub(crate) fn of(&self, column: Column) -> usize {
        self.counter(column).load(Ordering::Relaxed)
    }

    pub(crate) fn on_device(&self) -> usize {
        self.of(Column::Held) + self.of(Column::Kept)
    }

    fn counter(&self, column: Column) -> &AtomicUsize {
        &self.0[column as usize]
    }
}

/// The bytes of one site in one step.
pub(crate) struct SiteAccount {
    pub(crate) site: &'static SiteInfo,
    pub(crate) bytes: ByteCounts,
    /// The bytes of all the step's sites.
    pub(crate) step_bytes: Arc<ByteCounts>,
    /// The site's line in the step's report.
    pub(crate) row: Row,
}

/// The bytes of one region. They count for its site, its step and its budget too.
pub(crate) struct Account {
    pub(crate) bytes: ByteCounts,
    parent: Arc<SiteAccount>,
    budget_bytes: Option<Arc<ByteCounts>>,
}

impl Account {
    pub(crate) fn new(
        parent: Arc<SiteAccount>,
        budget_bytes: Option<Arc<ByteCounts>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            bytes: ByteCounts::default(),
            parent,
            budget_bytes,
        })
    }

    pub(crate) fn site(&self) -> &'static SiteInfo {
        self.parent.site
    }

    pub(crate) fn row(&self) -> &Row {
        &self.parent.row
    }

    pub(crate) fn step_bytes(&self) -> &ByteCounts {
        &self.parent.step_bytes
    }

    pub(crate) fn is_in_same_step(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.parent.step_bytes, &other.parent.step_bytes)
    }

    /// Warns about this account's site, in its step's report.
    pub(crate) fn warn(&self, kind: WarningKind, message: String) {
        let warning = Warning::of_site(self.site(), kind, message);
        self.row().ledger().warn(&warning);
    }

    pub(crate) fn charge(self: &Arc<Self>, column: Column, bytes: usize) -> Charge {
        if bytes > 0 {
            for counts in self.all_counts() {
                counts.counter(column).fetch_add(bytes, Ordering::Relaxed);
            }
        }
        Charge {
            account: self.clone(),
            column,
            bytes,
        }
    }

    fn all_counts(&self) -> impl Iterator<Item = &ByteCounts> {
        let own = [&self.bytes, &self.parent.bytes, &self.parent.step_bytes];
        own.into_iter().chain(self.budget_bytes.as_deref())
    }
}

/// Some bytes in one column of one account, until this is dropped.
pub(crate) struct Charge {
    pub(crate) account: Arc<Account>,
    pub(crate) column: Column,
    bytes: usize,
}

impl Drop for Charge {
    fn drop(&mut self) {
        if self.bytes == 0 {
            return;
        }
        for counts in self.account.all_counts() {
            let counter = counts.counter(self.column);
            let before = counter.fetch_sub(self.bytes, Ordering::Relaxed);
            debug_assert!(before >= self.bytes, "a charge is taken back only once");
        }
    }
}
