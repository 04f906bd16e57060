//! A list that can be polled after every operator, however long it grows.

use std::collections::VecDeque;

use super::work;

const NEWEST: usize = 12;
const OLDER_IN_A_POLL: usize = 4;

/// Items that wait for something which gives no signal, and mostly comes soon.
pub(crate) struct Waiting<T> {
    newest: VecDeque<T>,
    older: VecDeque<T>,
}

impl<T> Waiting<T> {
    pub(crate) fn push(&mut self, item: T) {
        self.newest.push_back(item);
    }

    /// Looks at the newest items, and at a few of the others in turn.
    pub(crate) fn poll(&mut self, mut is_done: impl FnMut(&T) -> bool) {
        if self.newest.is_empty() && self.older.is_empty() {
            return;
        }
        let turns = self.older.len().min(OLDER_IN_A_POLL);
        work::count(self.newest.len() + turns);
        for _ in 0..turns {
            let item = self.older.pop_front().filter(|item| !is_done(item));
            self.older.extend(item);
        }
        self.newest.retain(|item| !is_done(item));
        while self.newest.len() > NEWEST {
            self.older.extend(self.newest.pop_front());
        }
    }

    pub(crate) fn drain(&mut self) -> impl Iterator<Item = T> {
        self.older.drain(..).chain(self.newest.drain(..))
    }
}

impl<T> Default for Waiting<T> {
    fn default() -> Self {
        Self {
            newest: VecDeque::new(),
            older: VecDeque::new(),
        }
    }
}
