//! What the process remembers about each site.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::Location;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use parking_lot::Mutex;

use super::fault::warn;
use super::names;

const REGIONS_PER_SAMPLE: usize = 31;
const SAMPLE_POSITIONS: usize = 16;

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
    printed: Mutex<BTreeSet<Warning>>,
}

/// What a site's checked regions have shown.
#[derive(Clone, Copy)]
enum Trust {
    Unchecked,
    /// Autograd saved nothing in them, so there was no replay to compare.
    NothingSaved,
    Passed {
        regions_since: usize,
    },
    /// It writes where the tape cannot see, so it stays checked.
    WritesUnseen,
}

/// How closely a region is compared.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Check {
    Nothing,
    /// Nothing is recorded until autograd saves a tensor, and from there on it is `Everything`.
    OnceSaved,
    /// One saved tensor's replay, after skipping this many.
    Sample(usize),
    /// Each value when it is read, and each saved tensor's replay.
    Everything,
    /// That, and its saved results after it has ended.
    Verify,
}

impl Check {
    pub(crate) fn is_full(self) -> bool {
        matches!(self, Self::Everything | Self::Verify)
    }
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
                printed: Mutex::default(),
            }))
        })
    }

    pub(crate) fn next_check(&self) -> Check {
        match &mut *self.trust.lock() {
            Trust::Unchecked | Trust::WritesUnseen => Check::Everything,
            Trust::NothingSaved => Check::OnceSaved,
            Trust::Passed { regions_since } => {
                *regions_since += 1;
                match *regions_since % REGIONS_PER_SAMPLE {
                    0 => Check::Sample(*regions_since / REGIONS_PER_SAMPLE % SAMPLE_POSITIONS),
                    _ => Check::Nothing,
                }
            }
        }
    }

    /// Backward has gone through a checked region, and found no difference.
    pub(crate) fn note_passed(&self) {
        if let trust @ (Trust::Unchecked | Trust::NothingSaved) = &mut *self.trust.lock() {
            *trust = Trust::Passed { regions_since: 0 };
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
        if let trust @ Trust::Passed { .. } = &mut *self.trust.lock() {
            *trust = Trust::Unchecked;
        }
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
