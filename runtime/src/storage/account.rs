//! The ledger of a step: bytes are counted by charges, which live as long as the bytes do.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tch_checkpoint_bridge::PooledStep;
use tch_checkpoint_policy::Policy;

use super::fingerprint::Verdicts;
use super::survivors::Survivors;
use super::usage::{Known, Stage, Usage};
use crate::base::site::{SiteInfo, Warning};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Column {
    /// What autograd saved, which the plain run would hold.
    Saved,
    /// On the device, because it cannot be replayed.
    Held,
    /// On the device by choice.
    Kept,
    Offloaded,
}

#[derive(Default)]
pub(crate) struct Bytes([AtomicUsize; 4]);

impl Bytes {
    pub(crate) fn of(&self, column: Column) -> usize {
        self.0[column as usize].load(Ordering::Relaxed)
    }

    pub(crate) fn on_device(&self) -> usize {
        self.of(Column::Held) + self.of(Column::Kept)
    }
}

/// One site's part in a step.
pub(crate) struct Row {
    pub(crate) site: &'static SiteInfo,
    pub(crate) figures: Mutex<Figures>,
    bytes: Bytes,
}

/// The bytes are those of the moment when backward began.
#[derive(Clone, Default)]
pub(crate) struct Figures {
    pub(crate) calls: usize,
    pub(crate) regions: usize,
    pub(crate) saved_bytes: usize,
    pub(crate) held_bytes: usize,
    pub(crate) offloaded_bytes: usize,
    pub(crate) retained_bytes: usize,
    pub(crate) replayed: BTreeMap<&'static str, usize>,
    pub(crate) replay_time: Duration,
    pub(crate) policy: Option<Arc<Policy>>,
    /// The operators that `keep` matched.
    pub(crate) kept: BTreeSet<&'static str>,
    /// What it holds is the choice of `peak`, `budget` or `keep = "all"`, its own or inherited.
    pub(crate) is_chosen: bool,
    /// What it was to offload had nowhere to go, and a warning has said why.
    pub(crate) cannot_offload: bool,
    pub(crate) has_saved: bool,
    pub(crate) is_tiled: bool,
    /// Backward has come through a region that was checked.
    pub(crate) is_compared: bool,
}

/// The regions that one thread runs between two backward passes. Their graphs keep it alive.
#[derive(Default)]
pub(crate) struct Ledger {
    /// Shared by all of the thread's steps.
    pub(crate) verdicts: Arc<Verdicts>,
    pub(crate) bytes: Bytes,
    pub(crate) usage: Mutex<Usage>,
    pub(crate) survivors: Mutex<Survivors>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    rows: Vec<Arc<Row>>,
    notes: Notes,
    graphs: Option<Weak<PooledStep>>,
    phase: Phase,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Forward,
    Backward,
    Ended,
}

#[derive(Clone, Default)]
pub(crate) struct Notes {
    pub(crate) warnings: Vec<String>,
    pub(crate) planning_time: Duration,
}

/// Held by each graph of a step for as long as backward could reach it. The CPU's pool serves the
/// step from the first of these until the last goes, or until backward ends.
pub(crate) struct Alive(#[expect(dead_code, reason = "only its count matters")] Arc<PooledStep>);

impl Ledger {
    /// This ledger, or a new one once backward has come to it.
    pub(crate) fn or_next(self: &Arc<Self>) -> Arc<Self> {
        if self.state.lock().phase == Phase::Forward {
            return self.clone();
        }
        // What an accelerator has found by now decides how closely the new step is checked.
        self.verdicts.collect();
        Arc::new(Self {
            verdicts: self.verdicts.clone(),
            ..Self::default()
        })
    }

    /// Counts one call at a site, and returns how many came before it in this step.
    pub(crate) fn enter(&self, site: &'static SiteInfo) -> (Arc<Row>, usize) {
        let state = &mut *self.state.lock();
        // A forward whose graph was dropped leaves no trace.
        if (state.graphs.take_if(|graphs| graphs.strong_count() == 0)).is_some() {
            *self.usage.lock() = Usage::default();
            for row in &state.rows {
                let figures = &mut *row.figures.lock();
                (figures.calls, figures.regions) = (0, 0);
            }
        }
        let known = state.rows.iter().find(|row| row.site.id == site.id);
        let row = known.cloned().unwrap_or_else(|| {
            let (figures, bytes) = Default::default();
            let row = Arc::new(Row {
                site,
                figures,
                bytes,
            });
            state.rows.push(row.clone());
            row
        });
        let mut figures = row.figures.lock();
        figures.calls += 1;
        (row.clone(), figures.calls - 1)
    }

    pub(crate) fn alive(&self) -> Alive {
        let graphs = &mut self.state.lock().graphs;
        let known = graphs.as_ref().and_then(Weak::upgrade);
        let token = known.unwrap_or_else(|| Arc::new(PooledStep::begin()));
        *graphs = Some(Arc::downgrade(&token));
        Alive(token)
    }

    /// Adds a warning to the step's report, unless it is there.
    pub(crate) fn note(&self, warning: String) {
        let warnings = &mut self.state.lock().notes.warnings;
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    /// Fails if a comparison that was put off has found a difference, and notes the warnings.
    pub(crate) fn report_verdicts(&self) -> tch_checkpoint_bridge::Result<()> {
        self.verdicts.collect();
        for warning in self.verdicts.take_warnings() {
            self.note(warning);
        }
        self.verdicts.take_failure()
    }

    /// Each step's report says it, and the terminal hears it once.
    pub(crate) fn warn(&self, site: &SiteInfo, kind: Warning, warning: String) {
        site.warn_once(kind, &warning);
        self.note(warning);
    }

    /// Reads the device's memory, of which replay has `replayed` bytes, as the step enters `stage`.
    pub(crate) fn read_usage(&self, replayed: usize, stage: Stage) {
        let kept = self.bytes.of(Column::Kept);
        let known = Known {
            held: self.bytes.of(Column::Held) + kept,
            kept,
            replayed,
            saved: self.bytes.of(Column::Saved),
        };
        self.usage.lock().read(known, stage);
    }

    pub(crate) fn note_planning(&self, time: Duration) {
        self.state.lock().notes.planning_time += time;
    }

    /// Backward is about to free bytes, so the figures take them down.
    pub(crate) fn begin_backward(&self) {
        let state = &mut *self.state.lock();
        if std::mem::replace(&mut state.phase, Phase::Backward) == Phase::Backward {
            return;
        }
        self.usage.lock().set_in_backward(true);
        *self.survivors.lock() = Survivors::default();
        for row in &state.rows {
            let figures = &mut *row.figures.lock();
            figures.saved_bytes = row.bytes.of(Column::Saved);
            figures.held_bytes = row.bytes.on_device();
            figures.offloaded_bytes = row.bytes.of(Column::Offloaded);
        }
    }

    /// Each site's figures. Those of replay start again, for any further backward.
    pub(crate) fn end_backward(&self) -> (Vec<(&'static SiteInfo, Figures)>, Notes) {
        let state = &mut *self.state.lock();
        state.phase = Phase::Ended;
        // A graph may outlive its backward pass.
        if let Some(step) = state.graphs.as_ref().and_then(Weak::upgrade) {
            step.end();
        }
        self.read_usage(0, Stage::Outside);
        self.usage.lock().set_in_backward(false);
        let rows = state.rows.iter().map(|row| {
            let figures = &mut *row.figures.lock();
            let taken = Figures {
                replayed: std::mem::take(&mut figures.replayed),
                replay_time: std::mem::take(&mut figures.replay_time),
                is_compared: std::mem::take(&mut figures.is_compared),
                ..figures.clone()
            };
            (row.site, taken)
        });
        (rows.collect(), state.notes.clone())
    }
}

/// One region's place in the ledger.
pub(crate) struct Account {
    pub(crate) ledger: Arc<Ledger>,
    pub(crate) row: Arc<Row>,
    /// How many regions its site had before it in this step.
    pub(crate) turn: usize,
    pub(crate) bytes: Bytes,
    budget: Option<Arc<Bytes>>,
}

impl Account {
    /// Counts a region, whose bytes also go into `budget`.
    pub(crate) fn open(
        ledger: Arc<Ledger>,
        row: Arc<Row>,
        budget: Option<Arc<Bytes>>,
    ) -> Arc<Self> {
        let mut figures = row.figures.lock();
        figures.regions += 1;
        Arc::new(Self {
            ledger,
            row: row.clone(),
            turn: figures.regions - 1,
            bytes: Bytes::default(),
            budget,
        })
    }

    /// For bytes that a site holds outside its regions.
    pub(crate) fn of_site(ledger: &Arc<Ledger>, row: &Arc<Row>) -> Arc<Self> {
        Arc::new(Self {
            ledger: ledger.clone(),
            row: row.clone(),
            turn: 0,
            bytes: Bytes::default(),
            budget: None,
        })
    }

    pub(crate) fn site(&self) -> &'static SiteInfo {
        self.row.site
    }

    pub(crate) fn charge(self: &Arc<Self>, column: Column, bytes: usize) -> Charge {
        for total in self.totals(column) {
            total.fetch_add(bytes, Ordering::Relaxed);
        }
        Charge {
            account: self.clone(),
            column,
            bytes,
        }
    }

    fn totals(&self, column: Column) -> impl Iterator<Item = &AtomicUsize> {
        let totals = [&self.bytes, &self.row.bytes, &self.ledger.bytes].into_iter();
        (totals.chain(self.budget.as_deref())).map(move |bytes| &bytes.0[column as usize])
    }
}

/// Bytes in one column of one account, until it is dropped.
pub(crate) struct Charge {
    pub(crate) account: Arc<Account>,
    pub(crate) column: Column,
    bytes: usize,
}

impl Drop for Charge {
    fn drop(&mut self) {
        for total in self.account.totals(self.column) {
            total.fetch_sub(self.bytes, Ordering::Relaxed);
        }
    }
}
