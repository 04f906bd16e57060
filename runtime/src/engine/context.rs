//! What each thread is doing, and so where its operators and saved tensors go.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::sync::{Arc, Weak};

use tch_checkpoint_bridge::{self as bridge, Call, Dense, RawTensor, Saved, Storage};
use tch_checkpoint_policy::{Budget, Policy};

use super::forward::Forward;
use crate::base::error::{Error, Result};
use crate::op::Operator;
use crate::base::site::Check;
use crate::graph::placement::{Part, Position, inherit};
use crate::storage::bound::binds_an_accelerator;
use crate::storage::account::{Account, Ledger, Row};
use crate::storage::pool::Pool;
use crate::storage::ranks::{Ranks, TensorParallelGroup};

/// A budget that changes on every step must not leave its plans behind for ever.
const MOST_IDLE_POOLS: usize = 16;

/// Takes a thread's operators and saved tensors in place of a tape. No region opens inside one.
pub(crate) trait Interceptor: Send + Sync {
    fn observe(&self, operator: &'static Operator, call: &mut Call<'_>) -> bridge::Result<()>;
    /// Whether autograd's saved tensors go to [`Interceptor::pack`].
    fn is_packing(&self) -> bool;
    fn pack(&self, tensor: &RawTensor) -> bridge::Result<Box<dyn Saved>>;
}

#[derive(Clone)]
pub(super) enum Activity {
    /// A backward pass that makes no graph is under way.
    Paused,
    Recording(Arc<Forward>),
    Intercepted(Arc<dyn Interceptor>),
}

#[derive(Default)]
pub(super) struct Context {
    /// Innermost last, each with the number of its guard.
    activities: Vec<(u64, Activity)>,
    guards: u64,
    /// Autograd's graph owns it, so that a forward which is dropped leaves nothing.
    pub(super) forward: Weak<Forward>,
    ledger: Arc<Ledger>,
    /// Least recently used first.
    pools: Vec<Arc<Pool>>,
    /// While it is set, it stands for every budget.
    survey: Option<Arc<Pool>>,
    /// The last part that ended, and its policy.
    last_part: Option<(Part, Arc<Policy>)>,
    /// This thread has run a convolution on an accelerator, in a region.
    pub(super) has_convolved: bool,
    /// While it is set, what regions save stays alive in it.
    pub(super) saved: Option<Vec<Storage>>,
    /// Its tensor-parallel group, if it was given one.
    pub(super) ranks: Option<Result<Ranks>>,
}

/// A turn that is to be checkpointed.
pub(crate) struct Region {
    pub(crate) ledger: Arc<Ledger>,
    pub(crate) row: Arc<Row>,
    pub(crate) policy: Arc<Policy>,
    pub(crate) position: Option<Position>,
    pub(crate) check: Check,
}

/// Does nothing while the thread is ending. `action` must not run an operator.
pub(super) fn with_context<T>(action: impl FnOnce(&mut Context) -> T) -> Option<T> {
    thread_local!(static CONTEXT: RefCell<Context> = RefCell::default());
    CONTEXT
        .try_with(|context| action(&mut context.borrow_mut()))
        .ok()
}

impl Context {
    pub(super) fn activity(&self) -> Option<&Activity> {
        self.activities.last().map(|(_, activity)| activity)
    }

    pub(super) fn ledger(&mut self) -> Arc<Ledger> {
        self.ledger = self.ledger.or_next();
        self.ledger.clone()
    }

    fn pool(&mut self, budget: Budget) -> Arc<Pool> {
        if let Some(survey) = &self.survey {
            return survey.clone();
        }
        let known = self.pools.iter().position(|pool| pool.budget == budget);
        let pool = known.map_or_else(|| Pool::new(budget, None), |index| self.pools.remove(index));
        if self.pools.len() >= MOST_IDLE_POOLS
            && let Some(idle) =
                (self.pools.iter()).position(|pool| Arc::strong_count(&pool.bytes) == 1)
        {
            self.pools.remove(idle);
        }
        self.pools.push(pool.clone());
        pool
    }

    /// Under a bound on an accelerator, the operators outside regions need room too.
    pub(super) fn observe_if_busy(&self) {
        let is_idle = matches!(self.activity(), None | Some(Activity::Paused));
        bridge::set_observing(!is_idle || binds_an_accelerator());
        bridge::set_pool_may_grow(self.activity().is_some());
    }
}

/// The ledger of the step that this thread is in.
pub(crate) fn ledger() -> Arc<Ledger> {
    with_context(Context::ledger).unwrap_or_default()
}

pub(super) fn activity() -> Option<Activity> {
    with_context(|context| context.activity().cloned()).flatten()
}

pub(crate) fn is_intercepted() -> bool {
    matches!(activity(), Some(Activity::Intercepted(_)))
}

pub(crate) fn intercept(interceptor: Arc<dyn Interceptor>) -> Guard {
    begin(Activity::Intercepted(interceptor))
}

/// Hides the thread's operators and saved tensors from the open regions.
pub(crate) fn pause() -> Guard {
    begin(Activity::Paused)
}

/// Runs `body`, in which a gradient needs no replay, since what regions save stays until it ends.
pub(crate) fn keeping_saved<T>(body: impl FnOnce() -> T) -> T {
    struct Restore(Option<Vec<Storage>>);
    impl Drop for Restore {
        fn drop(&mut self) {
            with_context(|context| std::mem::replace(&mut context.saved, self.0.take()));
        }
    }
    let _restore = Restore(with_context(|context| context.saved.replace(Vec::new())).flatten());
    body()
}

/// The policy that a region would have if it began now with this one.
pub(crate) fn inherited(own: &Policy) -> Policy {
    let Some(Activity::Recording(forward)) = activity() else {
        return own.clone();
    };
    let inherited = (forward.state.lock().tape.policy()).and_then(|outer| inherit(outer, own));
    inherited.unwrap_or_else(|| own.clone())
}

/// Makes `pool` stand for every budget on this thread, and returns the one that did.
pub(crate) fn survey(pool: Option<Arc<Pool>>) -> Option<Arc<Pool>> {
    with_context(|context| std::mem::replace(&mut context.survey, pool)).flatten()
}

pub(crate) fn set_group(group: Arc<dyn TensorParallelGroup>) {
    let ranks = Ranks::new(group);
    // The old one is dropped outside, since that is the user's code.
    drop(with_context(|context| context.ranks.replace(ranks)));
}

/// The ranks over which this thread's regions split their inputs.
pub(crate) fn ranks() -> Result<Ranks> {
    let refusal = "`distribute_saved_activations` is set, but this thread has no tensor-parallel \
                   group; call `set_tensor_parallel_group` on it before forward";
    (with_context(|context| context.ranks.clone()).flatten())
        .unwrap_or_else(|| Err(Error::Refused(refusal.into())))
}

/// Lets the open region, if any, split a collective's result.
pub(crate) fn split_replicated(tensor: Dense<'_>) -> bridge::Result<()> {
    let Some(Activity::Recording(forward)) = activity() else {
        return Ok(());
    };
    let tape = &mut forward.state.lock().tape;
    (tape.split_replicated(tensor)).map_err(|error| error.at(tape.place()))
}

/// Begins recording a region.
pub(crate) fn open(region: Region) -> Guard {
    let forward = match activity() {
        Some(Activity::Intercepted(_)) => return Guard::default(),
        Some(Activity::Recording(forward)) => forward,
        Some(Activity::Paused) => Forward::new(region.ledger.clone()),
        None => outermost_forward(&region.ledger),
    };
    let mut state = forward.state.lock();
    let inherited = (state.tape.policy()).and_then(|outer| inherit(outer, &region.policy));
    let policy = inherited.map_or(region.policy, Arc::new);
    let pool = (policy.budget).and_then(|budget| with_context(|context| context.pool(budget)));
    let budget = pool.as_ref().map(|pool| pool.bytes.clone());
    let account = Account::open(region.ledger, region.row, budget);
    let ranks = policy.distributes().then(ranks).and_then(Result::ok);
    (state.tape).begin_region((account, pool), policy, region.check, region.position);
    state.tape.begin_splitting(ranks);
    drop(state);
    begin(Activity::Recording(forward))
}

/// Whether `part` belongs to the same region as the last one.
pub(crate) fn follows(part: Part, policy: &Arc<Policy>) -> bool {
    let last = with_context(|context| context.last_part.take()).flatten();
    last.is_some_and(|(last, its_policy)| part.follows(last) && its_policy == *policy)
}

/// Goes on with the region that the last part left paused, unless that has ended.
pub(crate) fn resume() -> Option<Guard> {
    let forward = match activity() {
        Some(Activity::Recording(forward)) => forward,
        Some(_) => return None,
        None => with_context(|context| context.forward.upgrade())??,
    };
    let has_resumed = forward.state.lock().tape.resume_region();
    has_resumed.then(|| begin(Activity::Recording(forward)))
}

/// The thread's last tape if that goes on, and else a new one.
fn outermost_forward(ledger: &Arc<Ledger>) -> Arc<Forward> {
    if let Some(last) = with_context(|context| context.forward.upgrade()).flatten() {
        let mut state = last.state.lock();
        if state.tape.goes_on() && Arc::ptr_eq(&last.ledger, ledger) {
            return last.clone();
        }
        state.tape.close(|| ());
    }
    let forward = Forward::new(ledger.clone());
    with_context(|context| context.forward = Arc::downgrade(&forward));
    forward
}

pub(super) fn begin(activity: Activity) -> Guard {
    let number = with_context(|context| {
        context.guards += 1;
        context.activities.push((context.guards, activity));
        context.observe_if_busy();
        context.guards
    });
    Guard {
        number,
        part: None,
        _stays_on_thread: PhantomData,
    }
}

/// Ends a region when it is dropped, which covers `?`, `return` and panics.
#[derive(Debug, Default)]
#[must_use = "the region ends when the guard is dropped"]
pub struct Guard {
    number: Option<u64>,
    part: Option<(Part, Arc<Policy>)>,
    _stays_on_thread: PhantomData<*const ()>,
}

impl Guard {
    /// Ends the region, and passes its result on.
    pub fn end<T>(self, result: T) -> T {
        result
    }

    /// Makes it only pause the region, for the part that may follow.
    pub(crate) fn pausing(mut self, part: Part, policy: Arc<Policy>) -> Self {
        self.part = Some((part, policy));
        self
    }
}

impl Drop for Guard {
    /// Also ends what began inside it and is still open.
    fn drop(&mut self) {
        let pauses = self.part.is_some();
        if pauses {
            with_context(|context| context.last_part = self.part.take());
        }
        let Some(own) = self.number else { return };
        let pop = |context: &mut Context| {
            let is_open = context
                .activities
                .iter()
                .rev()
                .any(|(number, _)| *number == own);
            let ended = context.activities.pop_if(|_| is_open);
            context.observe_if_busy();
            ended
        };
        while let Some((number, activity)) = with_context(pop).flatten() {
            if let Activity::Recording(forward) = activity {
                let tape = &mut forward.state.lock().tape;
                match pauses && number == own {
                    true => tape.pause_region(),
                    false => tape.end_region(),
                }
            }
        }
    }
}
