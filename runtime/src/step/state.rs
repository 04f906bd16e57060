//! The state of one step, from its first site to the end of its backward.

use std::sync::{Arc, Weak};

use tch_checkpoint_bridge::{Device, PooledStep, Storage, StorageId};
use tch_checkpoint_policy::Policy;

use super::census::Census;
use super::site_in_step::SiteInStep;
use super::survivors::Survivors;
use crate::base::lock::{LeafLock, Lock, STEP};
use crate::base::site::SiteInfo;
use crate::base::site::check::Check;
use crate::graph::placement::Position;
use crate::keep::StepInput;
use crate::keep::step_memory::StepMemory;
use crate::report::{Ledger, Stage};
use crate::storage::account::{ByteCounts, SiteAccount};
use crate::storage::fingerprint::Verdicts;

/// The thread has its latest step, and an earlier one lives as long as one of its graphs does.
#[derive(Default)]
pub(crate) struct Step {
    pub(crate) ledger: Arc<Ledger>,
    /// All of the thread's steps share these, since an accelerator's verdict may come a step late.
    pub(crate) verdicts: Arc<Verdicts>,
    /// All of the thread's steps share the census of weights.
    pub(crate) census: Arc<Census>,
    pub(crate) memory: Arc<StepMemory>,
    bytes: Arc<ByteCounts>,
    survivors: LeafLock<Survivors>,
    progress: Lock<Progress, STEP>,
}

#[derive(Default)]
struct Progress {
    phase: Phase,
    sites: Vec<Arc<SiteInStep>>,
    /// What each [`LiveGraph`] of the step shares, once there has been one.
    graphs: Option<Weak<PooledStep>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Forward,
    Backward,
    Ended,
}

/// Each of a step's graphs has one of these for as long as backward could reach it. The CPU's pool
/// serves the step from the first of them until the last goes, or until backward ends.
pub(crate) struct LiveGraph {
    _pool: Arc<PooledStep>,
}

/// A turn that is to be checkpointed.
pub(crate) struct RegionRequest {
    pub(crate) step: Arc<Step>,
    pub(crate) site: Arc<SiteInStep>,
    pub(crate) policy: Arc<Policy>,
    pub(crate) position: Option<Position>,
    pub(crate) check: Check,
}

impl Step {
    pub(crate) fn is_in_forward(&self) -> bool {
        self.progress.lock().phase == Phase::Forward
    }

    /// The step that follows this one on its thread.
    pub(crate) fn next(&self) -> Arc<Self> {
        // What an accelerator has found by now decides how closely the new step is checked.
        self.verdicts.collect();
        Arc::new(Self {
            verdicts: self.verdicts.clone(),
            census: self.census.clone(),
            ..Self::default()
        })
    }

    /// A site's part in this step, which forward has come to.
    pub(crate) fn visit(&self, site: &'static SiteInfo) -> Arc<SiteInStep> {
        self.forget_dropped_forward();
        let sites = &mut self.progress.lock().sites;
        if let Some(known) = sites.iter().find(|known| known.info().id == site.id) {
            return known.clone();
        }
        let new = Arc::new(SiteInStep::new(SiteAccount {
            site,
            bytes: ByteCounts::default(),
            step_bytes: self.bytes.clone(),
            row: self.ledger.add_row(site),
        }));
        sites.push(new.clone());
        new
    }

    /// A forward whose graph was dropped without a backward leaves no trace in the next one.
    fn forget_dropped_forward(&self) {
        let mut progress = self.progress.lock();
        if progress
            .graphs
            .take_if(|graphs| graphs.strong_count() == 0)
            .is_none()
        {
            return;
        }
        for site in &progress.sites {
            site.forget_turns();
        }
        drop(progress);
        self.memory.reset();
        self.census.end_step();
        self.ledger.forget_readings();
    }

    /// A region with this policy begins to work on `device`.
    pub(crate) fn see_device(&self, device: Device, input: StepInput, policy: &Policy) {
        self.census
            .see_device(device, input.made_bytes, policy, &self.bytes);
    }

    /// Whether a forward on an accelerator is under way, and backward can still come to it.
    pub(crate) fn is_in_forward_on_an_accelerator(&self) -> bool {
        if !self.census.is_on_an_accelerator() {
            return false;
        }
        let progress = self.progress.lock();
        let graphs = progress.graphs.as_ref();
        progress.phase == Phase::Forward && graphs.is_some_and(|graphs| graphs.strong_count() > 0)
    }

    pub(crate) fn sites(&self) -> Vec<&'static SiteInfo> {
        self.progress
            .lock()
            .sites
            .iter()
            .map(|site| site.info())
            .collect()
    }

    pub(crate) fn add_graph(&self) -> LiveGraph {
        let graphs = &mut self.progress.lock().graphs;
        let known = graphs.as_ref().and_then(Weak::upgrade);
        let pool = known.unwrap_or_else(|| Arc::new(PooledStep::begin()));
        *graphs = Some(Arc::downgrade(&pool));
        LiveGraph { _pool: pool }
    }

    /// Notes a storage that one of the step's regions made, and that outlives the region.
    pub(crate) fn add_survivor(&self, storage: &Storage) {
        self.survivors.lock().add(storage);
    }

    pub(crate) fn has_survivor(&self, id: StorageId) -> bool {
        self.survivors.lock().contains(id)
    }

    /// Reads the device's memory for the report. Replay has `replayed_bytes` of it at this moment.
    pub(crate) fn enter_stage(&self, stage: Stage, replayed_bytes: usize) {
        if let Some(reading) = self.memory.enter_stage(stage, &self.bytes, replayed_bytes) {
            self.ledger.note_reading(&reading);
        }
    }

    /// Backward has come to the step. Further calls before its end do nothing.
    pub(crate) fn begin_backward(&self) {
        let mut progress = self.progress.lock();
        if progress.phase == Phase::Backward {
            return;
        }
        progress.phase = Phase::Backward;
        for site in &progress.sites {
            site.begin_backward();
        }
        drop(progress);
        self.memory.set_in_backward(true);
        *self.survivors.lock() = Survivors::default();
    }

    /// Tells each site what the step has shown, and completes the ledger.
    pub(crate) fn end_backward(&self, succeeded: bool) {
        let mut progress = self.progress.lock();
        progress.phase = Phase::Ended;
        // A graph may outlive its backward pass, and must not keep the pool's memory.
        if let Some(pool) = progress.graphs.as_ref().and_then(Weak::upgrade) {
            pool.end();
        }
        let sites = progress.sites.clone();
        drop(progress);

        self.enter_stage(Stage::Outside, 0);
        self.memory.set_in_backward(false);
        self.ledger.note_peak_outcomes(self.memory.end(succeeded));
        if !sites.is_empty() {
            self.ledger.note_lasting(self.census.end_step());
        }
        let saved_bytes = sites.iter().map(|site| site.saved_bytes()).sum();
        for site in sites {
            site.end_backward(saved_bytes, succeeded);
        }
    }
}
