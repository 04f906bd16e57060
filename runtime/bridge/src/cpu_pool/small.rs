//! Keeps a step's freed small blocks for its next tensors of the same size.
//!
//! libtorch aligns each tensor, and glibc has no quick path for aligned blocks: it searches for a
//! larger one and splits it. Replay makes the sizes that forward has just freed, so a list for each
//! size spares most of those searches.

use std::alloc::{self, Layout};

use rustc_hash::{FxBuildHasher, FxHashMap};

/// libtorch's kernels count on this alignment.
const ALIGNMENT: usize = 64;
/// This is more than the small tensors that one replay makes in the benchmark's recurrent model.
const MOST_SPARE_BYTES: usize = 8 << 20;

/// It owns memory from Rust's allocator, which only C++ reads and writes.
pub(crate) struct SmallBlock {
    address: usize,
    layout: Layout,
}

impl SmallBlock {
    fn allocate(bytes: usize) -> Option<Self> {
        let layout = Layout::from_size_align(bytes, ALIGNMENT).ok()?;
        if layout.size() == 0 {
            return None;
        }
        // SAFETY: the size is not zero.
        let address = unsafe { alloc::alloc(layout) }.expose_provenance();
        if address == 0 {
            return None;
        }
        Some(Self { address, layout })
    }

    pub(super) fn address(&self) -> usize {
        self.address
    }
}

impl Drop for SmallBlock {
    fn drop(&mut self) {
        let pointer = std::ptr::with_exposed_provenance_mut(self.address);
        // SAFETY: `allocate` got this pointer for this layout, and a block is dropped only after its
        // tensor has given it back.
        unsafe { alloc::dealloc(pointer, self.layout) };
    }
}

pub(super) struct SpareBlocks {
    by_size: FxHashMap<usize, Vec<SmallBlock>>,
    bytes: usize,
}

impl SpareBlocks {
    pub(super) const fn new() -> Self {
        Self {
            by_size: FxHashMap::with_hasher(FxBuildHasher),
            bytes: 0,
        }
    }

    /// A spare block, or else a new one. There is none of no bytes, or if memory has run out.
    pub(super) fn take(&mut self, bytes: usize) -> Option<SmallBlock> {
        let bytes = bytes.next_multiple_of(ALIGNMENT);
        if let Some(spare) = self.by_size.get_mut(&bytes).and_then(Vec::pop) {
            self.bytes -= bytes;
            return Some(spare);
        }
        SmallBlock::allocate(bytes)
    }

    /// Keeps the block if there is room for it, and frees it otherwise.
    pub(super) fn give_back(&mut self, block: SmallBlock) {
        let bytes = block.layout.size();
        if self.bytes + bytes <= MOST_SPARE_BYTES {
            self.bytes += bytes;
            self.by_size.entry(bytes).or_default().push(block);
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn clear(&mut self) {
        self.by_size.clear();
        self.bytes = 0;
    }
}
