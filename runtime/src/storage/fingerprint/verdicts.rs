//! What follows from a comparison of two runs: nothing, a warning, or an error from backward.
//!
//! The host runs ahead of an accelerator, and must not wait for it. So there a comparison is put off
//! until the device has sent both fingerprints, which may be in the next step.

use parking_lot::Mutex;
use tch_checkpoint_bridge::{self as bridge, Storage};

use super::{Fingerprint, Likeness};
use crate::base::error::{Error, Result};
use crate::base::site::{SiteInfo, Warning};

/// Where a comparison was made, and its error if the runs are different.
pub(crate) struct Blame {
    pub(crate) site: &'static SiteInfo,
    pub(crate) error: Error,
}

/// One thread's comparisons, through all of its steps.
#[derive(Default)]
pub(crate) struct Verdicts(Mutex<State>);

#[derive(Default)]
struct State {
    pending: Vec<Pending>,
    /// What the next backward to end has to report.
    failure: Option<Blame>,
    warnings: Vec<String>,
}

struct Pending {
    expected: Fingerprint,
    found: Fingerprint,
    blame: Blame,
}

impl Verdicts {
    /// Fails if `storage` is different from what was `expected`. The host waits for an accelerator.
    pub(crate) fn compare_now(
        &self,
        expected: &Fingerprint,
        storage: &Storage,
        blame: Blame,
    ) -> Result<()> {
        self.judge(expected.compare(storage)?, blame)
    }

    /// The same on the CPU. On an accelerator, the end of this backward or of a later one fails.
    pub(crate) fn compare_without_waiting(
        &self,
        expected: &Fingerprint,
        storage: &Storage,
        blame: Blame,
    ) -> Result<()> {
        if storage.device().is_cpu() {
            return self.compare_now(expected, storage, blame);
        }
        let pending = Pending {
            expected: expected.clone(),
            found: Fingerprint::without_waiting(storage, expected.tolerance)?,
            blame,
        };
        self.0.lock().pending.push(pending);
        Ok(())
    }

    /// Acts on a comparison that has been made.
    pub(crate) fn judge(&self, likeness: Likeness, blame: Blame) -> Result<()> {
        match likeness {
            Likeness::Same => Ok(()),
            Likeness::Rounding => {
                self.note_rounding(blame.site);
                Ok(())
            }
            Likeness::Different => {
                blame.site.note_difference();
                Err(blame.error)
            }
        }
    }

    /// Makes the comparisons whose fingerprints have arrived.
    pub(crate) fn collect(&self) {
        let has_arrived = |it: &mut Pending| it.found.has_arrived() && it.expected.has_arrived();
        let arrived = Vec::from_iter(self.0.lock().pending.extract_if(.., has_arrived));
        for pending in arrived {
            let site = pending.blame.site;
            let likeness = pending.expected.likeness(&pending.found);
            if let Err(error) = likeness.and_then(|likeness| self.judge(likeness, pending.blame)) {
                self.0.lock().failure.get_or_insert(Blame { site, error });
            }
        }
    }

    /// Fails if a comparison that was put off has found a difference.
    pub(crate) fn take_failure(&self) -> bridge::Result<()> {
        let state = &mut *self.0.lock();
        let Some(Blame { site, error }) = state.failure.take() else {
            return Ok(());
        };
        // This error stands for all of the site's steps so far, so that the next one can work.
        state.pending.retain(|it| it.blame.site.id != site.id);
        Err(error.at(&format!("{}, in this step or a recent one", site.place)))
    }

    /// What has been printed since the last call, for a step's report.
    pub(crate) fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().warnings)
    }

    fn note_rounding(&self, site: &SiteInfo) {
        site.note_rounding();
        let warning = format!(
            "the region at {} gave other last bits in backward than in forward, as kernels do that \
             add in no fixed order; training goes on, and a step that is checked in full looks for \
             the cause",
            site.place
        );
        if site.warn_once(Warning::Rounding, &warning) {
            self.0.lock().warnings.push(warning);
        }
    }
}
