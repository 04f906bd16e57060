//! The thread that writes and reads spills, in the order that they were asked for.

use std::sync::mpsc::{self, Receiver, SendError, SyncSender};
use std::sync::{Arc, LazyLock, OnceLock};
use std::thread;

use parking_lot::Mutex;
use tch_checkpoint_bridge::{self as bridge, unobserved};

use crate::base::error::{Error, Result};

/// The window of offload bounds the bytes in the queue, and this only bounds a run of tiny spills.
const LONGEST_QUEUE: usize = 64;

type Task = Box<dyn FnOnce() + Send>;

/// A result that may still be in the making.
pub(super) struct Job<T>(Arc<Outcome<T>>);

/// The worker sends the result and keeps no share in it, so it is freed as soon as its job is.
struct Outcome<T> {
    coming: Mutex<Option<Receiver<Result<T>>>>,
    arrived: OnceLock<Result<T>>,
}

impl<T: Send + Sync + 'static> Job<T> {
    pub(super) fn done(result: Result<T>) -> Self {
        Self(Arc::new(Outcome {
            coming: Mutex::new(None),
            arrived: result.into(),
        }))
    }

    /// Queues `work`, which is skipped if nothing wants its result by then.
    pub(super) fn start(work: impl FnOnce() -> Result<T> + Send + 'static) -> Self {
        let (sender, receiver) = mpsc::channel();
        let outcome = Arc::new(Outcome {
            coming: Mutex::new(Some(receiver)),
            arrived: OnceLock::new(),
        });
        let wanted = Arc::downgrade(&outcome);
        submit(Box::new(move || {
            if wanted.strong_count() > 0 {
                let result = bridge::Error::catch(|| Ok(unobserved(work)));
                let result = result.unwrap_or_else(|panic| Err(panic.into()));
                sender.send(result).ok();
            }
        }));
        Self(outcome)
    }

    pub(super) fn wait(&self) -> Result<&T> {
        let result = self.0.arrived.get_or_init(|| {
            let coming = self.0.coming.lock().take();
            let result = coming.and_then(|coming| coming.recv().ok());
            result.unwrap_or_else(|| Err(Error::other("the offload thread has stopped")))
        });
        result.as_ref().map_err(Clone::clone)
    }
}

impl<T> Clone for Job<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

fn submit(task: Task) {
    static QUEUE: LazyLock<SyncSender<Task>> = LazyLock::new(|| {
        let (sender, tasks) = mpsc::sync_channel::<Task>(LONGEST_QUEUE);
        let worker = thread::Builder::new().name("checkpoint-disk".into());
        // If it cannot start, the queue closes, and callers do the work themselves.
        let work = move || {
            for task in tasks {
                task();
            }
        };
        worker.spawn(work).ok();
        sender
    });
    if let Err(SendError(task)) = QUEUE.send(task) {
        task();
    }
}
