//! Which threads the pool serves, and how far.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use crate::allocator::{CpuCounting, with_pool};

thread_local! {
    /// How many steps that this thread began are under way. Any thread may end one.
    static OPEN_STEPS: Arc<AtomicUsize> = Arc::default();
    static MAY_GROW: Cell<bool> = const { Cell::new(false) };
}

/// What the pool does for a thread whose step is under way.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    /// It hands out only warm pages. Between regions the thread may be doing anything, and backward
    /// may never come to give the memory back.
    Reuse,
    /// It takes more from the system if it has to.
    Grow,
}

/// While it lasts, the CPU's pool serves the thread that began it, and keeps freed memory.
pub struct PooledStep {
    open_on_its_thread: Arc<AtomicUsize>,
    /// The pool hears only of counted allocations. This is gone once the step has ended.
    counting: Mutex<Option<CpuCounting>>,
}

impl PooledStep {
    /// Begins one on this thread. Several may overlap.
    pub fn begin() -> Self {
        let open_on_its_thread = OPEN_STEPS.try_with(Arc::clone).unwrap_or_default();
        open_on_its_thread.fetch_add(1, Relaxed);
        with_pool(|pool| pool.begin_step());
        Self {
            open_on_its_thread,
            counting: Mutex::new(Some(CpuCounting::begin())),
        }
    }

    /// Ends it before it is dropped.
    pub fn end(&self) {
        let mut counting = self.counting.lock().unwrap_or_else(PoisonError::into_inner);
        if counting.take().is_some() {
            self.open_on_its_thread.fetch_sub(1, Relaxed);
            with_pool(|pool| pool.end_step());
        }
    }
}

impl Drop for PooledStep {
    fn drop(&mut self) {
        self.end();
    }
}

/// Says whether this thread is in a region or in backward, where its step may enlarge the pool.
pub fn set_pool_may_grow(may_grow: bool) {
    MAY_GROW.set(may_grow);
}

/// This thread's access, which is none outside a step.
pub(crate) fn access() -> Option<Access> {
    let open_steps = OPEN_STEPS.try_with(|open| open.load(Relaxed));
    if open_steps.unwrap_or(0) == 0 {
        None
    } else if MAY_GROW.get() {
        Some(Access::Grow)
    } else {
        Some(Access::Reuse)
    }
}
