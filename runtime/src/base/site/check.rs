//! How closely a site's next region is checked, which follows from what its checks have shown.
//!
//! The essay in `tape::check` says what the checks are. A site moves between these states:
//!
//! ```text
//!                    a step saves nothing              a full check passes
//!   NothingSaved  <----------------------  Unchecked  --------------------->  Passed
//!                 ---------------------->             <---------------------
//!                    autograd saves                     a replay differs
//!
//!   From any state, a write through a raw pointer leads to WritesUnseen for good.
//! ```

use std::cell::Cell;

use rustc_hash::FxHashMap;

use crate::base::lock::LeafLock;

/// A site whose operators depend on its data meets new saved values for ever. It forgets them all at
/// this count, which is far above a deep model's and takes a few megabytes.
const MOST_KNOWN_VALUES: usize = 1 << 18;

/// How closely a region's replay is compared with its forward.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Check {
    /// Nothing is compared. Only a benchmark asks for this, to measure what `Routine` costs.
    Nothing,
    /// The saved tensors are compared, and the host does not wait for an accelerator.
    Routine,
    /// Nothing is recorded until autograd saves a tensor, and from there on the check is `Full`.
    FullOnceSaved,
    /// Every value is verified when it is read, and compared when it is replayed.
    Full,
    /// As `Full`, and the saved values are verified once more when forward ends.
    Verify,
}

impl Check {
    pub(crate) fn is_full(self) -> bool {
        matches!(self, Self::Full | Self::Verify)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Trust {
    #[default]
    Unchecked,
    /// Autograd saved nothing in the site's regions, so there was no replay to compare.
    NothingSaved,
    Passed,
    /// The site writes where the tape cannot see, so each of its steps is checked in full.
    WritesUnseen,
}

/// What one site's checks have shown so far.
#[derive(Default)]
pub(crate) struct CheckHistory(LeafLock<Findings>);

#[derive(Default)]
struct Findings {
    trust: Trust,
    /// How often a replay has differed by rounding since a cause was last found.
    roundings: usize,
    /// These operators gave other results from the same operands, so their results are held.
    unrepeatable_operators: Vec<&'static str>,
    /// For each saved value on an accelerator, whether it has ever been the last one of a replay.
    /// The key is a hash of what the region had done when it saved the value.
    has_been_last: FxHashMap<u64, bool>,
}

thread_local!(static CHECKS_ROUTINELY: Cell<bool> = const { Cell::new(true) });

/// Runs `body` with no routine check in this thread's regions, as a benchmark's baseline.
pub fn without_routine_checks<T>(body: impl FnOnce() -> T) -> T {
    let before = CHECKS_ROUTINELY.replace(false);
    scopeguard::defer!(CHECKS_ROUTINELY.set(before));
    body()
}

thread_local! {
    static IS_FILLING: Cell<bool> = const { Cell::new(false) };
}

/// Runs operators that fill a part of a buffer which no user's code has seen yet, so that a full check takes
/// no checksum of it. Reading the whole buffer after each part would take a time in the square of its length.
pub(crate) fn filling_in_private<T>(body: impl FnOnce() -> T) -> T {
    let before = IS_FILLING.replace(true);
    scopeguard::defer!(IS_FILLING.set(before));
    body()
}

pub(crate) fn is_filling_in_private() -> bool {
    IS_FILLING.get()
}

impl CheckHistory {
    pub(crate) fn next_check(&self) -> Check {
        match self.0.lock().trust {
            Trust::Unchecked | Trust::WritesUnseen => Check::Full,
            Trust::NothingSaved => Check::FullOnceSaved,
            Trust::Passed if CHECKS_ROUTINELY.get() => Check::Routine,
            Trust::Passed => Check::Nothing,
        }
    }

    /// Backward has gone through a region that was checked in full, and found no difference.
    pub(crate) fn note_passed(&self) {
        self.change_trust(Trust::Unchecked, Trust::Passed);
        self.change_trust(Trust::NothingSaved, Trust::Passed);
    }

    /// Autograd has saved a tensor in one of the site's regions.
    pub(crate) fn note_saved(&self) {
        self.change_trust(Trust::NothingSaved, Trust::Unchecked);
    }

    /// A step has ended in which the site had regions, and autograd saved nothing in them.
    pub(crate) fn note_nothing_saved(&self) {
        self.change_trust(Trust::Unchecked, Trust::NothingSaved);
    }

    /// A replay has differed, so the site's next regions look for the cause.
    pub(crate) fn note_difference(&self) {
        self.change_trust(Trust::Passed, Trust::Unchecked);
    }

    /// A replay has differed by rounding. The cause may come and go, as when cuDNN lacks a workspace
    /// now and then, so full checks that find nothing become rarer and rarer.
    pub(crate) fn note_rounding(&self) {
        let mut findings = self.0.lock();
        if findings.trust == Trust::Passed {
            findings.roundings += 1;
            if findings.roundings.is_power_of_two() {
                findings.trust = Trust::Unchecked;
            }
        }
    }

    pub(crate) fn note_unseen_write(&self) {
        self.0.lock().trust = Trust::WritesUnseen;
    }

    pub(crate) fn has_unseen_writes(&self) -> bool {
        self.0.lock().trust == Trust::WritesUnseen
    }

    /// This operator gave other results from the same operands, so the site does not replay it again.
    pub(crate) fn note_unrepeatable(&self, operator: &'static str) {
        let mut findings = self.0.lock();
        findings.roundings = 0;
        if !findings.unrepeatable_operators.contains(&operator) {
            findings.unrepeatable_operators.push(operator);
        }
    }

    pub(crate) fn unrepeatable_operators(&self) -> Vec<&'static str> {
        self.0.lock().unrepeatable_operators.clone()
    }

    /// Whether the saved value with this key is new, or has ever been the last one of a replay.
    pub(crate) fn may_be_last(&self, key: u64) -> bool {
        let findings = self.0.lock();
        findings.has_been_last.get(&key).copied().unwrap_or(true)
    }

    pub(crate) fn note_saved_value(&self, key: u64, is_last: bool) {
        let has_been_last = &mut self.0.lock().has_been_last;
        if has_been_last.len() >= MOST_KNOWN_VALUES {
            has_been_last.clear();
        }
        *has_been_last.entry(key).or_default() |= is_last;
    }

    fn change_trust(&self, from: Trust, to: Trust) {
        let mut findings = self.0.lock();
        if findings.trust == from {
            findings.trust = to;
        }
    }
}
