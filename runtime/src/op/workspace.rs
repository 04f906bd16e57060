//! The temporary memory that an operator's kernel has been seen to take.
//!
//! No table can list the workspace of every kernel, and `sort` takes several times its result. So the
//! runtime measures each call under a `peak`, and expects the same of the next, in proportion to its size.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Workspaces are counted in this many parts of a call's operands and results.
const PARTS: usize = 64;
/// The measure adds up temporaries that a kernel may have had one after another, so a kernel with a
/// loop would have everything evicted. This many times the call's size is enough for `sort`.
const MOST_TIMES: usize = 4;
/// Temporaries up to this size may not grow with the call, so the next call is expected to take as many
/// bytes. It is the largest block of the pool from which CUDA's allocator serves small tensors.
const MOST_FIXED_BYTES: usize = 1 << 20;

pub(super) struct SeenWorkspace {
    parts: AtomicUsize,
    fixed_bytes: AtomicUsize,
}

impl SeenWorkspace {
    /// Backward's operators first run when memory is at its fullest, so the commonest one with a
    /// workspace is known beforehand. It has a temporary as large as each of its three tensors.
    pub(super) fn of(name: &str) -> Self {
        let parts = if name == "_softmax_backward_data" {
            PARTS.div_ceil(3)
        } else {
            0
        };
        Self {
            parts: AtomicUsize::new(parts),
            fixed_bytes: AtomicUsize::new(0),
        }
    }

    /// A call has taken `workspace_bytes`, of which only `foreseen_bytes` were expected.
    pub(super) fn note(&self, call_bytes: usize, workspace_bytes: usize, foreseen_bytes: usize) {
        let surprise_bytes = workspace_bytes - foreseen_bytes;
        if surprise_bytes.saturating_add(self.fixed_bytes()) <= MOST_FIXED_BYTES {
            self.fixed_bytes.fetch_add(surprise_bytes, Relaxed);
            return;
        }
        let parts = workspace_bytes
            .saturating_mul(PARTS)
            .div_ceil(call_bytes.max(1));
        self.parts.fetch_max(parts.min(MOST_TIMES * PARTS), Relaxed);
    }

    /// What a call of any size is expected to take on top of all else that is foreseen.
    pub(super) fn fixed_bytes(&self) -> usize {
        self.fixed_bytes.load(Relaxed)
    }

    pub(super) fn bytes(&self, call_bytes: usize) -> usize {
        (call_bytes / PARTS).saturating_mul(self.parts.load(Relaxed))
    }
}
