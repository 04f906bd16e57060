//! The one type of warning, and the one place where all warnings go.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use crate::base::lock::LeafLock;
use crate::base::site::{SiteId, SiteInfo};
use crate::base::trace::print;

/// Something that deserves the user's attention, and does not stop training.
///
/// It displays as one sentence that ends with the way out. See [`set_warning_sink`].
#[derive(Clone, Debug)]
pub struct Warning {
    kind: WarningKind,
    site: Option<(SiteId, &'static str)>,
    message: String,
}

/// What a [`Warning`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum WarningKind {
    /// The regions must hold more than their `budget`.
    BudgetUnmet,
    /// The step took more memory than its `peak`.
    PeakUnmet,
    /// A kernel took more than was foreseen, and so may have exceeded the `peak` once.
    UnforeseenWorkspace,
    /// The device does not say how much memory is in use, so `peak` bounds nothing.
    PeakUnknown,
    /// A site is checkpointed, and that saves next to no memory.
    FreesNothing,
    /// The model's own outputs hold much of what a site could free.
    Retained,
    /// `every` and `first` picked none of a site's layers.
    NoRegion,
    /// `keep` names an operator that the site never ran.
    KeepUnused,
    /// `tile` is set, and the step has no tiles.
    TileUnused,
    /// A rule of the configuration matched no site.
    RuleUnused,
    /// `offload` is set, and moved nothing.
    NothingToOffload,
    /// The folder for `offload = "disk"` does not exist.
    NoSpillFolder,
    /// No more memory can be pinned, so offload goes through pageable memory.
    PageableOffload,
    /// Some activations found no room off their device, and stay on it.
    OffloadFailed,
    /// `peak = "auto"` has moved activations to the host, because the step did not fit otherwise.
    MovedToHost,
    /// A replay differed from forward in its last bits.
    Rounding,
    /// A region's tensor was written through a raw pointer.
    UnseenWrite,
    /// The runtime could not hook into libtorch, so nothing is checkpointed.
    NotInstalled,
    /// libtorch's CUDA library is installed, and no GPU can be used.
    NoGpu,
}

type Sink = Arc<dyn Fn(&Warning) + Send + Sync>;

static SINK: LeafLock<Option<Sink>> = LeafLock::new(None);
static SENT: LeafLock<BTreeSet<(WarningKind, Option<SiteId>)>> = LeafLock::new(BTreeSet::new());

/// Sends the process's warnings to `sink` from now on, instead of to standard error.
///
/// The sink hears each kind of warning once for each site. It may be called on any thread, and in
/// the middle of an operator, so it must not use tensors. A step's [`Report`](crate::Report) lists
/// its warnings as well.
///
/// ```
/// use tch_checkpoint::{WarningKind, set_warning_sink};
///
/// set_warning_sink(|warning| {
///     if warning.kind() != WarningKind::Rounding {
///         println!("[checkpointing] {warning}");
///     }
/// });
/// ```
pub fn set_warning_sink(sink: impl Fn(&Warning) + Send + Sync + 'static) {
    // The old sink is the user's code, so it is dropped after the lock is released.
    let _old = SINK.lock().replace(Arc::new(sink));
}

impl Warning {
    pub(crate) fn of_site(site: &'static SiteInfo, kind: WarningKind, message: String) -> Self {
        Self {
            kind,
            site: Some((site.id, &site.place)),
            message,
        }
    }

    pub(crate) fn of_process(kind: WarningKind, message: String) -> Self {
        Self {
            kind,
            site: None,
            message,
        }
    }

    /// What the warning is about.
    pub fn kind(&self) -> WarningKind {
        self.kind
    }

    /// The file and line of the site that the warning is about, unless it is about the process.
    pub fn place(&self) -> Option<&'static str> {
        self.site.map(|(_, place)| place)
    }

    /// Gives the warning to the sink unless that has heard its like, and says whether it was new.
    pub(crate) fn send(&self) -> bool {
        let key = (self.kind, self.site.map(|(id, _)| id));
        // Each rule has a warning of its own, and is looked at only once.
        let is_new = SENT.lock().insert(key) || self.kind == WarningKind::RuleUnused;
        if !is_new {
            return false;
        }
        let sink = SINK.lock().clone();
        match sink {
            Some(sink) => sink(self),
            None => print(format_args!("{self}")),
        }
        true
    }

    /// Whether every step's report repeats it. What the runtime has dealt with is said only once.
    pub(super) fn recurs_in_reports(&self) -> bool {
        !matches!(
            self.kind,
            WarningKind::Rounding | WarningKind::UnseenWrite | WarningKind::MovedToHost
        )
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
