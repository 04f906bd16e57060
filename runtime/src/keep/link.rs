//! A model of the time on a device and on its link, which says whether a copy hides behind computation.
//!
//! The host runs far ahead of an accelerator, so it cannot look at what has finished. It adds up the
//! operators' modelled times instead. Those are of a fast card, so a slower one hides the copies too.

use crate::graph::ValueId;

/// Backward takes at least this many times as long as the forward that it belongs to.
const BACKWARD_FACTOR: u64 = 2;
/// Only this much of an operator's modelled time counts, since a kernel reads its operands while it
/// computes. It is the largest share, in steps of five, at which Llama-8B on dry CUDA never waits for a copy.
const COUNTED_PERCENT: u64 = 85;

/// All times are nanoseconds since the tape's first operator.
#[derive(Default)]
pub(super) struct Link {
    /// For each of forward's operators, its first output and the time at which it ended.
    timeline: Vec<(ValueId, u64)>,
    longest_operator: u64,
    /// How far the operators have come.
    computed: u64,
    /// How long they have had to wait for copies.
    stalled: u64,
    /// When the link will have done all that it has been given.
    free_at: u64,
}

impl Link {
    pub(super) fn add_operator(&mut self, first_output: ValueId, nanoseconds: u64) {
        let nanoseconds = nanoseconds / 100 * COUNTED_PERCENT;
        self.computed = self.forward_time() + nanoseconds;
        self.timeline.push((first_output, self.computed));
        self.longest_operator = self.longest_operator.max(nanoseconds);
    }

    pub(super) fn forward_time(&self) -> u64 {
        self.timeline.last().map_or(0, |(_, time)| *time)
    }

    pub(super) fn backward_time(&self) -> u64 {
        BACKWARD_FACTOR * self.forward_time()
    }

    /// The time that backward takes to come to the operator that made this value.
    fn backward_time_to(&self, value: ValueId) -> u64 {
        let count = self
            .timeline
            .partition_point(|(first_output, _)| *first_output <= value);
        let ended_at = self.timeline[..count].last().map_or(0, |(_, time)| *time);
        BACKWARD_FACTOR * (self.forward_time() - ended_at)
    }

    /// Backward has come to the operator that made this value.
    pub(super) fn reach(&mut self, value: ValueId) {
        self.computed = self
            .computed
            .max(self.forward_time() + self.backward_time_to(value));
    }

    /// How long it is until backward comes to the operator that made this value.
    pub(super) fn time_until(&self, value: ValueId) -> u64 {
        (self.forward_time() + self.backward_time_to(value)).saturating_sub(self.computed)
    }

    pub(super) fn now(&self) -> u64 {
        self.computed + self.stalled
    }

    /// How long a new copy would have to wait for the earlier ones.
    pub(super) fn backlog(&self) -> u64 {
        self.free_at.saturating_sub(self.now())
    }

    /// Whether the link could run out of work during the next operator. A copy cannot be queued later, as
    /// it begins only after the operators that were queued before it.
    pub(super) fn wants_work(&self) -> bool {
        self.backlog() < self.longest_operator
    }

    /// Queues a copy, and returns the time at which it ends.
    pub(super) fn queue(&mut self, nanoseconds: u64) -> u64 {
        self.free_at = self.free_at.max(self.now()) + nanoseconds;
        self.free_at
    }

    /// The operators wait until this time.
    pub(super) fn wait_until(&mut self, time: u64) {
        self.stalled += time.saturating_sub(self.now());
    }
}
