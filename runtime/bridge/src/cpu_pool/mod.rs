//! The pool from which a training step's tensors on the CPU come.
//!
//! # Why there is one
//!
//! `malloc` keeps what checkpointing frees, in holes between small objects that later tensors do
//! not fit, so the process stays large although its peak has fallen. Giving each block back to the
//! system at once keeps the process small, but doubles a step's time in page faults. So the pool
//! has pages of its own, and each of them is in one of three states:
//!
//! ```text
//!             take                   give back
//!   cold  ----------->  in use  ----------------->  warm
//!    ^                    ^------------------------  |
//!    |                               take            |
//!    +-----------------------------------------------+
//!                        release
//! ```
//!
//! A warm page is free and still takes memory, so using it again costs nothing. A cold page is only
//! an address. Free neighbours merge and are split again, so any size can use what another left.
//! Tensors that are too small for whole pages come from [`small`].
//!
//! # Whom it serves
//!
//! Only a thread whose training step is under way, as [`step`] decides. Data loaders and inference
//! get libtorch's own allocator, as they would in the plain program.
//!
//! # When it gives memory back
//!
//! - During a step, whatever is warm beyond a small share of the step's peak.
//! - When the last step under way ends, nearly all that is warm.
//! - When an allocation fails, all that is free, with its addresses.

mod pages;
mod ranges;
mod small;
pub(crate) mod step;

use std::ops::Range;

use self::ranges::FreeRanges;
use self::small::{SmallBlock, SpareBlocks};
use self::step::Access;

/// Below this, rounding up to pages would waste more than a sixteenth of a block.
const SMALLEST_BYTES: usize = 64 << 10;
/// Warm and used pages together stay within this share of the most that the step has used. With
/// less, a transformer's layers keep faulting pages back in.
const MOST_PERCENT: usize = 115;
/// What stays warm between steps. Small models, whose steps are too short to hide page faults, fit
/// into it. The process may exceed the plain program by 64 MiB, of which the hooks and the chance
/// state of `malloc` were measured to take up to 32.
const IDLE_BYTES: usize = 24 << 20;
/// Addresses are mapped and unmapped in runs of at least this size. Each hole splits a mapping, and
/// Linux allows a process 65,530 of them, which holes this large reach only at 2 TiB.
const RUN_BYTES: usize = 32 << 20;

pub(crate) struct Pool {
    warm: FreeRanges,
    cold: FreeRanges,
    small: SpareBlocks,
    used_bytes: usize,
    /// The most that this step has used.
    peak_bytes: usize,
    /// The last step's, which tells forward what backward is going to need.
    last_peak_bytes: usize,
    open_steps: usize,
}

/// Memory that is in use.
pub(crate) enum Block {
    Pages(Pages),
    Small(SmallBlock),
}

/// Only the pool makes these, so it gets back only its own pages, and once.
pub(crate) struct Pages(Range<usize>);

impl Block {
    pub(crate) fn address(&self) -> usize {
        match self {
            Self::Pages(pages) => pages.0.start,
            Self::Small(block) => block.address(),
        }
    }
}

impl Pool {
    pub(crate) const fn new() -> Self {
        Self {
            warm: FreeRanges::new(),
            cold: FreeRanges::new(),
            small: SpareBlocks::new(),
            used_bytes: 0,
            peak_bytes: 0,
            last_peak_bytes: 0,
            open_steps: 0,
        }
    }

    /// A block of at least `bytes`, or none if libtorch's allocator is to make it.
    pub(crate) fn take(&mut self, bytes: usize, access: Access) -> Option<Block> {
        if bytes < SMALLEST_BYTES {
            self.small.take(bytes).map(Block::Small)
        } else {
            self.take_pages(bytes, access).map(Block::Pages)
        }
    }

    fn take_pages(&mut self, bytes: usize, access: Access) -> Option<Pages> {
        let bytes = bytes.checked_next_multiple_of(pages::page_bytes())?;
        let range = match (self.warm.take(bytes), access) {
            (Some(range), _) => range,
            (None, Access::Grow) => self.take_cold(bytes)?,
            (None, Access::Reuse) => {
                // The process is about to grow by this much, which the pool can make up for.
                self.release_down_to(self.warm.bytes().saturating_sub(bytes));
                return None;
            }
        };
        self.used_bytes += bytes;
        self.peak_bytes = self.peak_bytes.max(self.used_bytes);
        let most_bytes = self.peak_bytes.max(self.last_peak_bytes) / 100 * MOST_PERCENT;
        self.release_down_to(most_bytes.saturating_sub(self.used_bytes));
        Some(Pages(range))
    }

    /// Takes back a block that nothing uses any more.
    pub(crate) fn give_back(&mut self, block: Block) {
        match block {
            Block::Pages(pages) => self.give_pages_back(pages),
            Block::Small(block) if self.open_steps > 0 => self.small.give_back(block),
            Block::Small(block) => drop(block),
        }
    }

    fn give_pages_back(&mut self, pages: Pages) {
        self.used_bytes -= pages.0.len();
        self.warm.insert(pages.0);
        if self.open_steps == 0 {
            self.release_down_to(IDLE_BYTES);
        }
    }

    pub(crate) fn begin_step(&mut self) {
        self.open_steps += 1;
    }

    pub(crate) fn end_step(&mut self) {
        self.open_steps -= 1;
        if self.open_steps == 0 {
            self.last_peak_bytes = std::mem::replace(&mut self.peak_bytes, self.used_bytes);
            self.release_down_to(IDLE_BYTES);
            // The next step's tensors may have other sizes.
            self.small.clear();
        }
    }

    /// The free pages that the system counts as taken.
    pub(crate) fn warm_bytes(&self) -> usize {
        self.warm.bytes()
    }

    pub(crate) fn free_addresses(&self) -> usize {
        self.warm.bytes() + self.cold.bytes()
    }

    /// Gives all free memory and its addresses to the system, and says whether there was any.
    pub(crate) fn empty(&mut self) -> bool {
        let has_free_memory = self.warm.bytes() + self.cold.bytes() + self.small.bytes() > 0;
        self.small.clear();
        self.release_down_to(0);
        let cold = std::mem::replace(&mut self.cold, FreeRanges::new());
        for range in cold.iter() {
            self.unmap(range);
        }
        has_free_memory
    }

    fn take_cold(&mut self, bytes: usize) -> Option<Range<usize>> {
        if let Some(range) = self.cold.take(bytes) {
            return Some(range);
        }
        self.cold.insert(pages::map(bytes.max(RUN_BYTES))?);
        self.cold.take(bytes)
    }

    /// Makes warm pages cold. The smallest ranges go first, since the fewest tensors fit them.
    pub(crate) fn release_down_to(&mut self, warm_bytes: usize) {
        while self.warm.bytes() > warm_bytes {
            let excess = (self.warm.bytes() - warm_bytes).next_multiple_of(pages::page_bytes());
            let Some(range) = self.warm.take_end_of_smallest(excess) else {
                break;
            };
            // SAFETY: a warm range is made of the pool's own pages, and no block has any of them.
            unsafe { pages::discard(range.clone()) };
            let merged = self.cold.insert(range);
            if merged.len() >= RUN_BYTES {
                self.cold.remove(&merged);
                self.unmap(merged);
            }
        }
    }

    /// Gives up a range that has just been taken out of the cold ones, or else puts it back.
    fn unmap(&mut self, range: Range<usize>) {
        // SAFETY: a cold range is made of the pool's own pages, and no block has any of them.
        let is_unmapped = unsafe { pages::unmap(range.clone()) };
        if !is_unmapped {
            self.cold.insert(range);
        }
    }
}
