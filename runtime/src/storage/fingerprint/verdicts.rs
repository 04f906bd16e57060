//! What follows from a comparison of two runs: nothing, a warning, or an error from backward.
//!
//! The host runs ahead of an accelerator, and must not wait for it. So there a comparison is put off
//! until the device has sent both fingerprints, which may be in the next step.

use tch_checkpoint_bridge::{self as bridge, Storage};

use super::digest::Fingerprint;
use super::tolerance::Likeness;
use crate::base::error::{Error, Result};
use crate::base::lock::LeafLock;
use crate::base::site::SiteInfo;
use crate::report::{Ledger, Warning, WarningKind};

/// Where a comparison was made, and the error for it if the two runs differ.
pub(crate) struct Blame {
    pub(crate) site: &'static SiteInfo,
    pub(crate) error: Error,
}

/// One thread's comparisons, through all of its steps.
#[derive(Default)]
pub(crate) struct Verdicts(LeafLock<Unreported>);

#[derive(Default)]
struct Unreported {
    pending: Vec<PendingComparison>,
    /// The first difference that a comparison found after it had been put off.
    failure: Option<Blame>,
    /// The sites whose replay has differed by rounding.
    rounding_sites: Vec<&'static SiteInfo>,
}

struct PendingComparison {
    expected: Fingerprint,
    found: Fingerprint,
    blame: Blame,
}

impl Verdicts {
    /// Fails if `storage` differs from what was `expected`. The host waits for an accelerator.
    pub(crate) fn compare_now(
        &self,
        expected: &Fingerprint,
        storage: &Storage,
        blame: Blame,
    ) -> Result<()> {
        self.judge(expected.compare(storage)?, blame)
    }

    /// Compares at once on the CPU. On an accelerator, a difference fails the end of this backward
    /// or of a later one.
    pub(crate) fn compare_without_waiting(
        &self,
        expected: &Fingerprint,
        storage: &Storage,
        blame: Blame,
    ) -> Result<()> {
        if storage.device().is_cpu() {
            return self.compare_now(expected, storage, blame);
        }
        let pending = PendingComparison {
            expected: expected.clone(),
            found: Fingerprint::without_waiting(storage, expected.tolerance)?,
            blame,
        };
        self.0.lock().pending.push(pending);
        Ok(())
    }

    /// Acts on a comparison that has been made.
    pub(crate) fn judge(&self, likeness: Likeness, blame: Blame) -> Result<()> {
        let site = blame.site;
        match likeness {
            Likeness::Same => Ok(()),
            Likeness::Rounding => {
                site.checks.note_rounding();
                let sites = &mut self.0.lock().rounding_sites;
                if sites.iter().all(|known| known.id != site.id) {
                    sites.push(site);
                }
                Ok(())
            }
            Likeness::Different => {
                site.checks.note_difference();
                Err(blame.error)
            }
        }
    }

    /// Makes the comparisons whose fingerprints have arrived.
    pub(crate) fn collect(&self) {
        let has_arrived = |pending: &mut PendingComparison| {
            pending.found.has_arrived() && pending.expected.has_arrived()
        };
        let arrived = Vec::from_iter(self.0.lock().pending.extract_if(.., has_arrived));
        for pending in arrived {
            let site = pending.blame.site;
            let likeness = pending.expected.likeness(&pending.found);
            if let Err(error) = likeness.and_then(|likeness| self.judge(likeness, pending.blame)) {
                self.0.lock().failure.get_or_insert(Blame { site, error });
            }
        }
    }

    /// Warns of rounding, and fails if a comparison that was put off has found a difference.
    pub(crate) fn report(&self, ledger: &Ledger) -> bridge::Result<()> {
        self.collect();
        let rounding_sites = std::mem::take(&mut self.0.lock().rounding_sites);
        for site in rounding_sites {
            ledger.warn(&rounding_warning(site));
        }
        let mut unreported = self.0.lock();
        let Some(Blame { site, error }) = unreported.failure.take() else {
            return Ok(());
        };
        // This error stands for all of the site's steps so far, so that the next one can work.
        let is_of_another_site = |pending: &PendingComparison| pending.blame.site.id != site.id;
        unreported.pending.retain(is_of_another_site);
        Err(error.at(&format!("{}, in this step or a recent one", site.place)))
    }
}

fn rounding_warning(site: &'static SiteInfo) -> Warning {
    let message = format!(
        "the region at {} gave other last bits in backward than in forward, as kernels do that add \
         in no fixed order; training goes on, and a step that is checked in full looks for the cause",
        site.place
    );
    Warning::of_site(site, WarningKind::Rounding, message)
}
