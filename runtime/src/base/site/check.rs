//! What the process remembers about each site.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::panic::Location;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::error::warn;
use super::names;

/// A site whose operators depend on its data meets new saved values for ever. It forgets them all at
/// this count, which is far above a deep model's and takes a few megabytes.
const MOST_KNOWN_VALUES: usize = 1 << 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SiteId(usize);

/// A site, with one type of layer.
pub(crate) struct SiteInfo {
    pub(crate) id: SiteId,
    pub(crate) name: String,
    pub(crate) label: &'static str,
    pub(crate) layer_type: Option<&'static str>,
    /// Its file and line.
    pub(crate) place: String,
    /// It has filled an `empty` tensor piece by piece.
    pub(crate) fills_buffers: AtomicBool,
    /// In its last step, each of its regions saved less than half of all.
    pub(crate) is_a_small_part: AtomicBool,
    /// What code outside the regions took of its bound, in its last step.
    pub(crate) needed_outside: AtomicUsize,
    trust: Mutex<Trust>,
    /// How often a replay has differed by rounding since a cause was last found.
    roundings: AtomicUsize,
    /// The operators that it has seen not to repeat themselves.
    held_operators: Mutex<Vec<&'static str>>,
    /// Whether each of its saved values on accelerators has been among the last of a replay.
    known_values: Mutex<FxHashMap<u64, bool>>,
    printed: Mutex<BTreeSet<Warning>>,
}

/// What a site's checked regions have shown.
#[derive(Clone, Copy)]
enum Trust {
    Unchecked,
    /// Autograd saved nothing in them, so there was no replay to compare.
    NothingSaved,
    Passed,
    /// It writes where the tape cannot see, so it stays checked.
    WritesUnseen,
}

/// How closely a region is compared.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Check {
    /// Only for measuring what `Routine` costs.
    Nothing,
    /// Its saved tensors' replay, with no wait for an accelerator.
    Routine,
    /// Nothing is recorded until autograd saves a tensor, and from there on it is `Everything`.
    OnceSaved,
    /// Each value when it is read, and each value's replay.
    Everything,
    /// That, and its saved results after it has ended.
    Verify,
}

impl Check {
    pub(crate) fn is_full(self) -> bool {
        matches!(self, Self::Everything | Self::Verify)
    }
}

thread_local!(static CHECKS_ROUTINELY: Cell<bool> = const { Cell::new(true) });

/// Runs `body` with no routine check in this thread's regions, as a benchmark's baseline.
pub fn without_routine_checks<T>(body: impl FnOnce() -> T) -> T {
    let before = CHECKS_ROUTINELY.replace(false);
    let result = body();
    CHECKS_ROUTINELY.set(before);
    result
}

/// The kinds of warning that a site prints only once.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Warning {
    BudgetUnmet,
    FreesNothing,
    KeepUnused,
    NoRegion,
    NothingToOffload,
    PeakUnknown,
    PeakUnmet,
    Rounding,
    TileUnused,
    UnseenWrite,
}

impl SiteInfo {
    pub(crate) fn of(
        location: &'static Location<'static>,
        function: &'static str,
        label: &'static str,
        layer_type: Option<&'static str>,
    ) -> &'static Self {
        type Key = (Location<'static>, [&'static str; 2], Option<&'static str>);
        static SITES: Mutex<BTreeMap<Key, &'static SiteInfo>> = Mutex::new(BTreeMap::new());
        let layer_type = layer_type.map(names::type_name);
        let mut sites = SITES.lock();
        let id = SiteId(sites.len());
        let site = sites.entry((*location, [function, label], layer_type));
        site.or_insert_with(|| {
            Box::leak(Box::new(Self {
                id,
                name: names::site_name(function, label),
                label,
                layer_type,
                place: format!("{}:{}", location.file(), location.line()),
                fills_buffers: AtomicBool::new(false),
                is_a_small_part: AtomicBool::new(false),
                needed_outside: AtomicUsize::new(0),
                trust: Mutex::new(Trust::Unchecked),
                roundings: AtomicUsize::new(0),
                held_operators: Mutex::default(),
                known_values: Mutex::default(),
                printed: Mutex::default(),
            }))
        })
    }

    pub(crate) fn next_check(&self) -> Check {
        match *self.trust.lock() {
            Trust::Unchecked | Trust::WritesUnseen => Check::Everything,
            Trust::NothingSaved => Check::OnceSaved,
            Trust::Passed if !CHECKS_ROUTINELY.get() => Check::Nothing,
            Trust::Passed => Check::Routine,
        }
    }

    /// Backward has gone through a checked region, and found no difference.
    pub(crate) fn note_passed(&self) {
        if let trust @ (Trust::Unchecked | Trust::NothingSaved) = &mut *self.trust.lock() {
            *trust = Trust::Passed;
        }
    }

    /// A step has ended, in which autograd saved something at this site or not.
    pub(crate) fn note_step(&self, has_saved: bool) {
        match (&mut *self.trust.lock(), has_saved) {
            (trust @ Trust::Unchecked, false) => *trust = Trust::NothingSaved,
            (trust @ Trust::NothingSaved, true) => *trust = Trust::Unchecked,
            _ => {}
        }
    }

    /// A replay has differed, so the next regions look for the cause.
    pub(crate) fn note_difference(&self) {
        if let trust @ Trust::Passed = &mut *self.trust.lock() {
            *trust = Trust::Unchecked;
        }
    }

    /// A replay has differed by rounding. The cause may come and go, as when cuDNN lacks a workspace
    /// now and then, so full checks that find nothing become rarer and rarer.
    pub(crate) fn note_rounding(&self) {
        if let trust @ Trust::Passed = &mut *self.trust.lock() {
            let count = self.roundings.fetch_add(1, Ordering::Relaxed) + 1;
            if count.is_power_of_two() {
                *trust = Trust::Unchecked;
            }
        }
    }

    /// This operator gave other results from the same operands, so it is not replayed again.
    pub(crate) fn hold_results_of(&self, operator: &'static str) {
        self.roundings.store(0, Ordering::Relaxed);
        let held = &mut *self.held_operators.lock();
        if !held.contains(&operator) {
            held.push(operator);
        }
    }

    pub(crate) fn held_operators(&self) -> Vec<&'static str> {
        self.held_operators.lock().clone()
    }

    /// Whether the saved value at the end of this path is new, or has ever been last in a replay.
    pub(crate) fn may_be_last(&self, path: u64) -> bool {
        *self.known_values.lock().get(&path).unwrap_or(&true)
    }

    pub(crate) fn note_saved_value(&self, path: u64, is_last: bool) {
        let known = &mut *self.known_values.lock();
        if known.len() >= MOST_KNOWN_VALUES {
            known.clear();
        }
        *known.entry(path).or_default() |= is_last;
    }

    pub(crate) fn note_unseen_write(&self) {
        *self.trust.lock() = Trust::WritesUnseen;
    }

    /// Prints the site's first warning of a kind, and says whether this was it.
    pub(crate) fn warn_once(&self, kind: Warning, warning: &str) -> bool {
        let is_first = self.printed.lock().insert(kind);
        if is_first {
            warn(warning);
        }
        is_first
    }
}
