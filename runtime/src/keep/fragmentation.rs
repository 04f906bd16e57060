//! When to have an accelerator's allocator give its free blocks back.
//!
//! A small tensor that lands in a huge free block pins all of it. With tensors of gigabytes, such
//! holes take a fifth of the memory. Giving blocks back makes the host wait, which a step of that
//! size can afford. The allocator's `max_split_size_mb` would do too, but corrupts it if it is set
//! after a large block has been split.

/// Only steps of several hundred thousand tokens have many tensors of this size.
const HUGE_BYTES: usize = 2 << 30;
/// A loss head alone makes fewer, and does not fragment much.
const MANY_RESULTS: usize = 16;

/// What one step's operators have made and freed.
#[derive(Default)]
pub(super) struct Fragmentation {
    huge_results: usize,
    /// The most that was in use since blocks were last given back.
    most_in_use: usize,
}

impl Fragmentation {
    /// Whether the allocator should give its free blocks back before an operator that may take
    /// `bytes` in all, of which `result_bytes` are its results.
    pub(super) fn should_empty_cache(
        &mut self,
        in_use: usize,
        bytes: usize,
        result_bytes: usize,
    ) -> bool {
        self.huge_results += usize::from(result_bytes >= HUGE_BYTES);
        let freed = self.most_in_use.saturating_sub(in_use);
        // The trial of its workspaces has left free blocks too.
        let spare = freed.max(bytes.saturating_sub(result_bytes));
        let is_due = self.huge_results > MANY_RESULTS && spare >= HUGE_BYTES;
        let before = if is_due { 0 } else { self.most_in_use };
        self.most_in_use = before.max(in_use.saturating_add(result_bytes));
        is_due
    }
}
