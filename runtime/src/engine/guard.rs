//! Begins an activity on this thread, and ends it when its guard is dropped.

use std::marker::PhantomData;
use std::sync::Arc;

use super::context::{Activity, BegunActivity, EndedPart, Interceptor, with_context};
use crate::tape::record;

/// Ends a region when it is dropped, which covers `?`, `return` and panics.
///
/// [`whole!`](crate::whole) makes one. A region belongs to its thread, so a guard cannot be sent to another.
#[derive(Debug, Default)]
#[must_use = "the region ends when the guard is dropped"]
pub struct Guard {
    /// The number of its activity. A turn that is no region has a guard without one.
    number: Option<u64>,
    /// If this is set, the region is only paused, for its next part.
    part: Option<EndedPart>,
    _stays_on_thread: PhantomData<*const ()>,
}

pub(super) fn begin(activity: Activity) -> Guard {
    let number = with_context(|context| {
        context.activities_begun += 1;
        let number = context.activities_begun;
        context.activities.push(BegunActivity { number, activity });
        context.update_observing();
        number
    });
    Guard {
        number,
        part: None,
        _stays_on_thread: PhantomData,
    }
}

/// Sends the thread's operators and saved tensors to `interceptor`.
pub(crate) fn intercept(interceptor: Arc<dyn Interceptor>) -> Guard {
    begin(Activity::Intercepted(interceptor))
}

/// Hides the thread's operators and saved tensors from the open regions.
pub(crate) fn pause() -> Guard {
    begin(Activity::Paused)
}

impl Guard {
    /// Ends the region, and passes its result on.
    #[doc(hidden)]
    pub fn end<T>(self, result: T) -> T {
        result
    }

    /// Makes the guard only pause its region, for the part that may follow this one.
    pub(crate) fn pausing(mut self, part: EndedPart) -> Self {
        self.part = Some(part);
        self
    }
}

impl Drop for Guard {
    /// This also ends whatever began inside the activity and is still open.
    fn drop(&mut self) {
        let pauses = self.part.is_some();
        if pauses {
            with_context(|context| context.last_part = self.part.take());
        }
        let Some(own_number) = self.number else {
            return;
        };
        while let Some(ended) = pop_activity_while_open(own_number) {
            let is_own = ended.number == own_number;
            if let Activity::Recording(shared) = ended.activity {
                let mut state = shared.state.lock();
                let (recorder, tape) = state.recording();
                if pauses && is_own {
                    record::pause_region(recorder, tape);
                } else {
                    record::end_region(recorder, tape);
                }
            }
            if is_own {
                break;
            }
        }
    }
}

/// Takes the innermost activity off the thread, unless the one with this number has ended already.
fn pop_activity_while_open(number: u64) -> Option<BegunActivity> {
    with_context(|context| {
        let mut open = context.activities.iter().rev();
        if !open.any(|begun| begun.number == number) {
            return None;
        }
        let ended = context.activities.pop();
        context.update_observing();
        ended
    })?
}
