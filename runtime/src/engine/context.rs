//! What each thread is doing, and so where its operators and saved tensors go.

use std::any::Any;
use std::cell::RefCell;
use std::sync::{Arc, Weak};

use tch_checkpoint_bridge::{self as bridge, Call, RawTensor, Saved, Storage, StorageId};
use tch_checkpoint_policy::Policy;

use super::shared::SharedTape;
use crate::graph::placement::Part;
use crate::keep::budget::{BudgetLimit, Budgets};
use crate::keep::peak::guards_an_accelerator;
use crate::op::Operator;
use crate::step::Step;
use crate::step::census::Census;

/// Takes a thread's operators and saved tensors in place of a tape. No region opens inside one.
pub(crate) trait Interceptor: Send + Sync {
    fn observe(&self, operator: &'static Operator, call: &mut Call<'_>) -> bridge::Result<()>;
    /// Whether autograd's saved tensors go to [`Interceptor::pack`].
    fn is_packing(&self) -> bool;
    fn pack(&self, tensor: &RawTensor) -> bridge::Result<Box<dyn Saved>>;
}

/// Sees a thread's operators beside whatever else does, be that a tape, an interceptor or nothing.
pub(crate) trait Witness: Any + Send + Sync {
    /// Sees a call, which it must pass on to `proceed`.
    fn observe(
        &self,
        operator: &'static Operator,
        call: &mut Call<'_>,
        proceed: &mut dyn FnMut(&mut Call<'_>) -> bridge::Result<()>,
    ) -> bridge::Result<()>;

    /// The user's code reads the one number in a tensor.
    fn see_read(&self, tensor: &RawTensor);

    /// Autograd saves a tensor. This is heard only where the runtime takes saved tensors.
    fn see_saved(&self, tensor: &RawTensor);

    /// Backward gets a tensor that was saved from the storage `original`, and may now be on another.
    fn see_unpacked(&self, original: StorageId, tensor: &RawTensor);
}

#[derive(Clone)]
pub(super) enum Activity {
    /// The open regions see nothing for a while, as during a backward pass that makes no graph.
    Paused,
    Recording(Arc<SharedTape>),
    Intercepted(Arc<dyn Interceptor>),
}

pub(super) struct BegunActivity {
    /// A number by which its guard finds it again.
    pub(super) number: u64,
    pub(super) activity: Activity,
}

/// A part of a region that has ended, and with which the next part may go on.
#[derive(Debug)]
pub(crate) struct EndedPart {
    pub(crate) part: Part,
    pub(crate) policy: Arc<Policy>,
}

#[derive(Default)]
pub(super) struct Context {
    /// The innermost comes last.
    pub(super) activities: Vec<BegunActivity>,
    pub(super) activities_begun: u64,
    /// The tape of the last outermost region, on which the next one may go.
    pub(super) last_tape: Weak<SharedTape>,
    step: Arc<Step>,
    pub(super) budgets: Budgets,
    pub(super) last_part: Option<EndedPart>,
    /// This thread has run a convolution on an accelerator, in a region.
    pub(super) has_convolved: bool,
    /// While this is set, what regions save stays alive in it.
    pub(super) saved_storages: Option<Vec<Storage>>,
    pub(super) witness: Option<Arc<dyn Witness>>,
}

/// Runs `action` on this thread's context, unless the thread is ending. It must not run an operator
/// that is observed, which would come back here.
pub(super) fn with_context<T>(action: impl FnOnce(&mut Context) -> T) -> Option<T> {
    thread_local!(static CONTEXT: RefCell<Context> = RefCell::default());
    CONTEXT
        .try_with(|context| action(&mut context.borrow_mut()))
        .ok()
}

impl Context {
    pub(super) fn activity(&self) -> Option<&Activity> {
        self.activities.last().map(|begun| &begun.activity)
    }

    /// Tells the bridge whether to report this thread's operators, which costs time for each.
    pub(super) fn update_observing(&self) {
        let is_wanted = match self.activity() {
            Some(Activity::Recording(_) | Activity::Intercepted(_)) => true,
            // A loss head is where most runs go out of memory, and the error should say so.
            Some(Activity::Paused) | None => self.step.is_in_forward_on_an_accelerator(),
        };
        // Under a `peak` on an accelerator, the operators outside regions need room too.
        bridge::set_observing(is_wanted || self.witness.is_some() || guards_an_accelerator());
        bridge::set_pool_may_grow(self.activity().is_some());
    }
}

/// The step that this thread is in. A new one begins once backward has come to the last.
pub(crate) fn current_step() -> Arc<Step> {
    let step = with_context(|context| {
        if !context.step.is_in_forward() {
            context.step = context.step.next();
        }
        context.step.clone()
    });
    step.unwrap_or_default()
}

pub(super) fn thread_census() -> Option<Arc<Census>> {
    with_context(|context| context.step.census.clone())
}

pub(super) fn activity() -> Option<Activity> {
    with_context(|context| context.activity().cloned()).flatten()
}

pub(super) fn last_tape() -> Option<Arc<SharedTape>> {
    with_context(|context| context.last_tape.upgrade()).flatten()
}

pub(crate) fn is_intercepted() -> bool {
    matches!(activity(), Some(Activity::Intercepted(_)))
}

pub(crate) fn witness() -> Option<Arc<dyn Witness>> {
    with_context(|context| context.witness.clone()).flatten()
}

/// Runs `body` while `witness` sees this thread's operators.
pub(crate) fn witnessing<T>(witness: Arc<dyn Witness>, body: impl FnOnce() -> T) -> T {
    let exchange = |witness| {
        with_context(|context| {
            let before = std::mem::replace(&mut context.witness, witness);
            context.update_observing();
            before
        })
    };
    let before = exchange(Some(witness));
    scopeguard::defer! {
        exchange(before.flatten());
    }
    body()
}

/// Runs `body`, in which a gradient needs no replay, since what regions save stays until it ends.
pub(crate) fn keeping_saved<T>(body: impl FnOnce() -> T) -> T {
    let before = with_context(|context| context.saved_storages.replace(Vec::new()));
    scopeguard::defer! {
        with_context(|context| std::mem::replace(&mut context.saved_storages, before.flatten()));
    }
    body()
}

/// Runs `body` while `survey` stands for every budget on this thread.
pub(crate) fn surveying<T>(survey: Arc<BudgetLimit>, body: impl FnOnce() -> T) -> T {
    let before = with_context(|context| context.budgets.survey.replace(survey));
    scopeguard::defer! {
        with_context(|context| context.budgets.survey = before.flatten());
    }
    body()
}
