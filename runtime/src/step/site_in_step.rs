//! One site's part in one step.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use crate::base::site::SiteInfo;
use crate::keep::FEWEST_LAYERS;
use crate::report::{Row, SiteBytes, Turns};
use crate::storage::account::{Column, SiteAccount};

pub(crate) struct SiteInStep {
    pub(crate) account: Arc<SiteAccount>,
    calls: AtomicUsize,
    regions: AtomicUsize,
    has_saved: AtomicBool,
    /// Backward has come through one of the site's regions that was checked in full.
    was_checked_in_full: AtomicBool,
    /// What autograd had saved when backward began.
    saved_bytes: AtomicUsize,
}

impl SiteInStep {
    pub(super) fn new(account: SiteAccount) -> Self {
        Self {
            account: Arc::new(account),
            calls: AtomicUsize::new(0),
            regions: AtomicUsize::new(0),
            has_saved: AtomicBool::new(false),
            was_checked_in_full: AtomicBool::new(false),
            saved_bytes: AtomicUsize::new(0),
        }
    }

    pub(crate) fn info(&self) -> &'static SiteInfo {
        self.account.site
    }

    pub(crate) fn row(&self) -> &Row {
        &self.account.row
    }

    /// Counts a call, and returns how many came before it.
    pub(crate) fn count_call(&self) -> usize {
        self.calls.fetch_add(1, Relaxed)
    }

    /// Counts some regions, and returns how many came before them.
    pub(crate) fn count_regions(&self, count: usize) -> usize {
        self.regions.fetch_add(count, Relaxed)
    }

    pub(super) fn forget_turns(&self) {
        self.calls.store(0, Relaxed);
        self.regions.store(0, Relaxed);
    }

    pub(crate) fn note_saved(&self) {
        self.has_saved.store(true, Relaxed);
    }

    pub(crate) fn note_checked_in_full(&self) {
        self.was_checked_in_full.store(true, Relaxed);
    }

    pub(super) fn saved_bytes(&self) -> usize {
        self.saved_bytes.load(Relaxed)
    }

    /// Takes the counts of bytes down, before backward starts to free them.
    pub(super) fn begin_backward(&self) {
        let counts = &self.account.bytes;
        self.saved_bytes.store(counts.of(Column::Saved), Relaxed);
        self.row().note_bytes(SiteBytes {
            saved: counts.of(Column::Saved),
            on_device: counts.on_device(),
            offloaded: counts.of(Column::Offloaded),
        });
    }

    /// Tells the site what this step has shown, of which all sites together saved `step_saved_bytes`.
    pub(super) fn end_backward(&self, step_saved_bytes: usize, succeeded: bool) {
        let turns = Turns {
            calls: self.calls.load(Relaxed),
            regions: self.regions.load(Relaxed),
            has_saved: self.has_saved.load(Relaxed),
        };
        self.row().note_turns(turns);

        let site = self.info();
        site.hints
            .is_a_stack
            .store(turns.regions >= FEWEST_LAYERS, Relaxed);
        if self.saved_bytes() > 0 {
            let is_small = 2 * self.saved_bytes() <= step_saved_bytes * turns.regions;
            site.hints.is_a_small_part.store(is_small, Relaxed);
        }
        let was_checked_in_full = self.was_checked_in_full.swap(false, Relaxed);
        if was_checked_in_full && succeeded {
            site.checks.note_passed();
        } else if turns.regions > 0 && turns.has_saved {
            site.checks.note_saved();
        } else if turns.regions > 0 {
            site.checks.note_nothing_saved();
        }
    }
}
