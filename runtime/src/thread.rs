//! What each thread is doing: its open regions, and where its operators and saved tensors go.

use std::cell::RefCell;

use tch_checkpoint_bridge::{self as bridge, Call, RawTensor, Saved};

use crate::operator::Operator;
use crate::reentrant::UndoLog;
use crate::region::Region;
use crate::tape::{Boundaries, Recording, Refusal};

#[derive(Default)]
pub(crate) enum Activity {
    #[default]
    Idle,
    /// Writing a tape for the innermost region.
    Recording(Box<Recording>),
    /// Saving nothing: if backward asks for a saved tensor, it gets this error.
    Refusing(bridge::Error),
    /// Running a reentrant layer again, and noting what it overwrites.
    Rerunning(UndoLog),
}

#[derive(Default)]
struct Thread {
    /// The open regions, outermost first. Only the innermost records, so a nested region cuts the
    /// outer one's tape in two, and no operator is on two tapes.
    regions: Vec<Region>,
    activity: Activity,
    boundaries: Boundaries,
}

/// Does nothing inside an observed operator, or while the thread is ending.
fn with_thread<T>(action: impl FnOnce(&mut Thread) -> T) -> Option<T> {
    thread_local!(static THREAD: RefCell<Thread> = RefCell::default());
    let outcome = THREAD.try_with(|thread| Some(action(&mut *thread.try_borrow_mut().ok()?)));
    outcome.ok().flatten()
}

impl Thread {
    fn is_in_reentrant_layer(&self) -> bool {
        self.regions.is_empty() && !matches!(self.activity, Activity::Idle)
    }

    fn pack(&mut self, tensor: &RawTensor) -> Option<bridge::Result<Box<dyn Saved>>> {
        match (&mut self.activity, self.regions.last()) {
            (Activity::Recording(recording), Some(region)) => {
                let saved = recording.pack(tensor);
                Some(saved.map_err(|fault| fault.at(region.account.site)))
            }
            (Activity::Refusing(error), _) => Some(Ok(Box::new(Refusal(error.clone())))),
            _ => None,
        }
    }

    fn observe(&mut self, operator: &'static Operator, call: &mut Call<'_>) -> bridge::Result<()> {
        match (&mut self.activity, self.regions.last_mut()) {
            (Activity::Recording(recording), Some(region)) => {
                let outcome = recording.observe(operator, call, region.keeps(operator));
                outcome.map_err(|fault| fault.at(region.account.site))
            }
            (Activity::Rerunning(log), _) => log.observe(operator, call),
            _ => Ok(()),
        }
    }

    /// Ends the current activity, and returns it unless it was a recording.
    fn stop(&mut self) -> Activity {
        bridge::set_observing(false);
        match (std::mem::take(&mut self.activity), self.regions.last()) {
            (Activity::Recording(recording), Some(region)) => {
                self.boundaries = recording.seal(region);
                Activity::Idle
            }
            (other, _) => other,
        }
    }

    fn start(&mut self, activity: Activity) {
        bridge::set_observing(!matches!(activity, Activity::Idle | Activity::Refusing(_)));
        self.activity = activity;
    }

    /// Starts a tape for the innermost region, or else goes on with `otherwise`.
    fn resume(&mut self, otherwise: Activity) {
        let activity = match self.regions.last() {
            None => otherwise,
            Some(Region {
                refusal: Some(error),
                ..
            }) => Activity::Refusing(error.clone()),
            Some(region) => {
                let boundaries = std::mem::take(&mut self.boundaries).for_next_tape(region.group);
                Activity::Recording(Box::new(Recording::new(region, boundaries)))
            }
        };
        self.start(activity);
    }
}

/// Opens a region, and says whether it did. Inside a reentrant layer there are none.
pub(crate) fn open(mut region: Region) -> bool {
    let opened = with_thread(|thread| {
        if thread.is_in_reentrant_layer() {
            return false;
        }
        thread.stop();
        // The last region's input has usually been dropped by now.
        region.account.step.offloads.poll(&region.account);
        if let Some(outer) = thread.regions.last() {
            region.inherit_from(outer);
        }
        thread.regions.push(region);
        thread.resume(Activity::Idle);
        true
    });
    opened.unwrap_or(false)
}

pub(crate) fn close(region: u64) {
    with_thread(|thread| {
        if let Some(index) = thread.regions.iter().rposition(|open| open.id == region) {
            thread.stop();
            thread.regions.remove(index);
            thread.resume(Activity::Idle);
        }
    });
}

/// Whether a reentrant layer's code is running, in forward or again.
pub(crate) fn is_in_reentrant_layer() -> bool {
    with_thread(|thread| thread.is_in_reentrant_layer()).unwrap_or(true)
}

/// Whether the tensors that autograd saves go to [`pack`].
pub(crate) fn is_packing() -> bool {
    let is_packing = |thread: &mut Thread| match thread.activity {
        Activity::Recording(_) | Activity::Refusing(_) => true,
        Activity::Idle | Activity::Rerunning(_) => false,
    };
    with_thread(is_packing).unwrap_or(false)
}

pub(crate) fn pack(tensor: &RawTensor) -> bridge::Result<Box<dyn Saved>> {
    let saved = with_thread(|thread| thread.pack(tensor)).flatten();
    saved.unwrap_or_else(|| Err(bridge::Error("no region is open".into())))
}

pub(crate) fn observe(operator: &'static Operator, call: &mut Call<'_>) -> bridge::Result<()> {
    with_thread(|thread| thread.observe(operator, call)).unwrap_or(Ok(()))
}

/// Sets the open regions aside until the pause is dropped.
pub(crate) fn pause(meanwhile: Activity) -> Pause {
    Pause(with_thread(|thread| {
        let before = (thread.stop(), std::mem::take(&mut thread.regions));
        thread.boundaries = Boundaries::default();
        thread.start(meanwhile);
        before
    }))
}

pub(crate) struct Pause(Option<(Activity, Vec<Region>)>);

impl Pause {
    pub(crate) fn is_inside_region(&self) -> bool {
        !matches!(&self.0, Some((Activity::Idle, regions)) if regions.is_empty())
    }

    /// Ends the pause, and returns the activity that it was for.
    pub(crate) fn end(self) -> Activity {
        with_thread(Thread::stop).unwrap_or_default()
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        if let Some((activity, regions)) = self.0.take() {
            with_thread(|thread| {
                thread.stop();
                thread.regions = regions;
                thread.resume(activity);
            });
        }
    }
}
