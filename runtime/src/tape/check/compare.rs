//! Backward's half of the checks: it compares what replay has made with what forward had.
//!
//! A full check compares every value, so it sees where a difference begins: at an operator whose
//! operands are as they were. If that difference is one of rounding, the operator's kernel does not
//! repeat itself, and the site holds its results from then on.

use tch_checkpoint_bridge::Storage;

use super::expected::{Expected, FullCheck};
use super::watcher::make_room_for_fingerprint;
use crate::base::error::{Error, Result};
use crate::graph::ValueId;
use crate::storage::fingerprint::{Blame, Fingerprint, Likeness, Tolerance};
use crate::tape::lasting::Tape;

/// Threads that race can happen to finish in the same order twice, but hardly four times.
const TRIES_FOR_A_RACE: usize = 3;

/// A value that `operator` has made again.
pub(crate) struct Replayed<'a> {
    pub(crate) value: ValueId,
    pub(crate) storage: &'a Storage,
    pub(crate) operator: &'static str,
}

impl Replayed<'_> {
    /// Fails if a gradient would be wrong. `run_again` makes the value once more, if it can.
    pub(crate) fn compare(
        &self,
        tape: &Tape,
        run_again: impl FnMut() -> Result<Option<Storage>>,
    ) -> Result<()> {
        let Some(expected) = tape.expected.get(&self.value) else {
            return Ok(());
        };
        let made = &tape.graph.values[self.value];
        let region = &tape.regions[&made.span];
        let (site, verdicts) = (region.site(), &region.step.verdicts);
        make_room_for_fingerprint(self.storage);
        let blame = Blame {
            site,
            error: Error::ReplayDiffers {
                operator: self.operator,
            },
        };
        let check = match expected {
            Expected::Routine(fingerprint) => {
                return verdicts.compare_without_waiting(fingerprint, self.storage, blame);
            }
            Expected::Full(check) => check,
        };
        let of_operands = self.likeness_of_operands(tape);
        let likeness = self.likeness(tape, check, of_operands, run_again)?;
        check.found.set(likeness);
        if likeness == Likeness::Rounding && of_operands == Likeness::Same {
            site.checks.note_unrepeatable(self.operator);
        }
        // Only saved values reach a gradient.
        if likeness == Likeness::Different && made.saved_count == 0 {
            return Ok(());
        }
        verdicts.judge(likeness, blame)
    }

    fn likeness(
        &self,
        tape: &Tape,
        check: &FullCheck,
        of_operands: Likeness,
        run_again: impl FnMut() -> Result<Option<Storage>>,
    ) -> Result<Likeness> {
        if check.exact.compare(self.storage)? == Likeness::Same {
            return Ok(Likeness::Same);
        }
        if let Some(tolerant) = &check.tolerant {
            // Sums of numbers can lose a difference in a few last bits.
            return Ok(tolerant.compare(self.storage)?.max(Likeness::Rounding));
        }
        if of_operands != Likeness::Same {
            return Ok(of_operands);
        }
        self.likeness_on_the_cpu(tape, run_again)
    }

    /// The CPU's kernels must repeat themselves, unless one is seen to race.
    fn likeness_on_the_cpu(
        &self,
        tape: &Tape,
        mut run_again: impl FnMut() -> Result<Option<Storage>>,
    ) -> Result<Likeness> {
        let exact = Fingerprint::of(self.storage, Tolerance::Exact)?;
        let tolerant =
            Fingerprint::of(self.storage, tape.sources[self.value].rounding_tolerance())?;
        for _ in 0..TRIES_FOR_A_RACE {
            let Some(again) = run_again()? else { break };
            if exact.compare(&again)? != Likeness::Same {
                return Ok(tolerant.compare(&again)?.max(Likeness::Rounding));
            }
        }
        Ok(Likeness::Different)
    }

    /// The worst likeness among the operands of the value's operator.
    fn likeness_of_operands(&self, tape: &Tape) -> Likeness {
        let mut worst = Likeness::Same;
        let Some(op) = tape.graph.values[self.value].producer else {
            return worst;
        };
        for operand in tape.graph.operands_of(op) {
            if let Some(Expected::Full(check)) = tape.expected.get(operand) {
                worst = worst.max(check.found.get());
            }
        }
        worst
    }
}
