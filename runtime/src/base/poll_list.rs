//! A list of things to wait for, which is cheap to poll after every operator however long it grows.
//!
//! The runtime often waits until the user's code has dropped a tensor, and libtorch gives no signal
//! of that. Most tensors go within a few operators, and the rest tend to stay for long. So a poll
//! looks at all of the newest items, and at only a few of the older ones in turn.

use std::collections::VecDeque;

use super::work;

/// This is more than the tensors that a transformer's layer has in its variables at once.
const NEWEST_ITEMS: usize = 12;
/// An operator adds about one item, so four in each poll keep the older ones from piling up.
const OLDER_ITEMS_IN_A_POLL: usize = 4;

pub(crate) struct PollList<T> {
    newest: VecDeque<T>,
    older: VecDeque<T>,
}

impl<T> PollList<T> {
    pub(crate) fn push(&mut self, item: T) {
        self.newest.push_back(item);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.newest.is_empty() && self.older.is_empty()
    }

    /// Asks about some of the items, and removes those that are done.
    pub(crate) fn poll(&mut self, mut is_done: impl FnMut(&T) -> bool) {
        if self.is_empty() {
            return;
        }
        let older_count = self.older.len().min(OLDER_ITEMS_IN_A_POLL);
        work::count(self.newest.len() + older_count);
        for _ in 0..older_count {
            if let Some(item) = self.older.pop_front()
                && !is_done(&item)
            {
                self.older.push_back(item);
            }
        }
        self.newest.retain(|item| !is_done(item));
        let surplus = self.newest.len().saturating_sub(NEWEST_ITEMS);
        self.older.extend(self.newest.drain(..surplus));
    }

    pub(crate) fn drain(&mut self) -> impl Iterator<Item = T> {
        self.older.drain(..).chain(self.newest.drain(..))
    }
}

impl<T> Default for PollList<T> {
    fn default() -> Self {
        Self {
            newest: VecDeque::new(),
            older: VecDeque::new(),
        }
    }
}
