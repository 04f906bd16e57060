//! Compares what replay has made with what forward had.
//!
//! A full check compares every value, so it sees where a difference begins: at an operator whose
//! operands are as they were. If that difference is one of rounding, the operator's kernel does not
//! repeat itself, and the site holds its results from then on.

use tch_checkpoint_bridge::Storage;

use crate::base::error::{Error, Result};
use crate::graph::ValueId;
use crate::record::tape::Tape;
use crate::record::{Expected, FullCheck};
use crate::storage::fingerprint::{Blame, Fingerprint, Likeness, Tolerance};

/// Threads that race can happen to finish in the same order twice.
const TRIES_FOR_A_RACE: usize = 3;

/// A value that `operator` has made again.
pub(super) struct Replayed<'a> {
    pub(super) value: ValueId,
    pub(super) storage: &'a Storage,
    pub(super) operator: &'static str,
}

impl Replayed<'_> {
    /// Fails if a gradient would be wrong. `run_again` makes the value once more, if it can.
    pub(super) fn compare(
        &self,
        tape: &Tape,
        run_again: impl FnMut() -> Result<Option<Storage>>,
    ) -> Result<()> {
        let Some(expected) = tape.expected.get(&self.value) else {
            return Ok(());
        };
        let made = &tape.graph.values[self.value];
        let account = &tape.regions[&made.span].account;
        let (site, verdicts) = (account.site(), &account.ledger.verdicts);
        let blame = Blame {
            site,
            error: Error::Differs {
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
            site.hold_results_of(self.operator);
        }
        // Only saved values reach a gradient.
        if likeness == Likeness::Different && made.saved == 0 {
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
        let tolerant = Fingerprint::of(self.storage, tape.rounding(self.value))?;
        for _ in 0..TRIES_FOR_A_RACE {
            let Some(again) = run_again()? else { break };
            if exact.compare(&again)? != Likeness::Same {
                return Ok(tolerant.compare(&again)?.max(Likeness::Rounding));
            }
        }
        Ok(Likeness::Different)
    }

    /// The worst among its operator's operands.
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
