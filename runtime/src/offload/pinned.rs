//! The pinned host memory through which all offloaded bytes pass.
//!
//! Pinning is slow, and libtorch's own cache of pinned blocks suits offload badly. It rounds each
//! size up to a power of two, reuses a block only for that same size, and only once the device has
//! finished with it, so it pins more and more while the host runs ahead or shapes change.
//!
//! So memory is pinned in slabs, whose sizes are powers of two, and a storage gets any free pieces
//! of them that add up to its size. Pieces need not be neighbours, so no free byte is ever useless.
//! A device's copies all run on one stream, in order, so a piece can be copied to again as soon as
//! it is given back.
//!
//! Pieces come from the oldest slabs first. When the need falls, the newest slabs therefore stay
//! empty, and after some steps they are unpinned.

use std::ops::Range;

use parking_lot::Mutex;
use tch_checkpoint_bridge::{Device, Storage, can_unpin};

use super::pin_limit::pin_limit;
use super::transfer::side_stream;
use crate::base::error::Result;

/// Pieces start on a page, from which a device copies fastest.
const PAGE_BYTES: usize = 4096;
/// Smaller slabs would save no memory that matters, and split later storages into many copies.
const SMALLEST_SLAB_BYTES: usize = 2 << 20;
/// Copying this much takes milliseconds, so larger slabs would save no time that matters.
const LARGEST_SLAB_BYTES: usize = 128 << 20;
/// A new slab exceeds the need by at most this share of all that is pinned.
const WASTED_SHARE: usize = 16;
/// Unpinning waits for the device. So it happens seldom even if every step has another length, and
/// never between the turns of models that train alternately, as a GAN's do.
const IDLE_STEPS: usize = 20;
/// Once the system has refused, this share is given back, so that a data loader can still pin.
const RETURNED_SHARE: usize = 8;

static SLABS: Mutex<Slabs> = Mutex::new(Slabs {
    all: Vec::new(),
    ceiling: None,
});

struct Slabs {
    /// The oldest comes first.
    all: Vec<Slab>,
    /// The most that may be pinned, once the system has refused to pin more.
    ceiling: Option<usize>,
}

struct Slab {
    device: Device,
    storage: Storage,
    /// These ranges are in order, and none touches the next.
    free: Vec<Range<usize>>,
    free_bytes: usize,
    /// How many steps have ended since it was last used.
    idle_steps: usize,
}

/// Some bytes of a storage on the host.
pub(super) struct Piece {
    pub(super) storage: Storage,
    pub(super) range: Range<usize>,
}

/// Why no more memory is pinned.
#[derive(Clone, Copy)]
pub(super) enum Shortage {
    LimitReached,
    SystemRefused,
}

/// Pieces of at least `bytes` in all, which `device` can copy to at once. The host must first wait
/// for the copies that are queued now. They go back through [`give_back`].
pub(super) fn take(device: Device, bytes: usize) -> std::result::Result<Vec<Piece>, Shortage> {
    let mut wanted = bytes.next_multiple_of(PAGE_BYTES);
    let slabs = &mut *SLABS.lock();
    slabs.grow_to_have(device, wanted)?;
    let mut pieces = Vec::new();
    for slab in slabs.all.iter_mut().filter(|slab| slab.device == device) {
        while wanted > 0
            && let Some(piece) = slab.take(wanted)
        {
            wanted -= piece.range.len();
            pieces.push(piece);
        }
    }
    Ok(pieces)
}

pub(super) fn give_back(pieces: Vec<Piece>) {
    let slabs = &mut SLABS.lock().all;
    for piece in pieces {
        let id = piece.storage.id();
        if let Some(slab) = slabs.iter_mut().find(|slab| slab.storage.id() == id) {
            slab.give_back(piece.range);
        }
    }
}

/// A step has ended. Unpins the slabs that recent steps have not needed.
pub(super) fn unpin_idle_memory() {
    if !can_unpin() {
        return;
    }
    let slabs = &mut *SLABS.lock();
    let mut excess = slabs.excess_bytes();
    let mut devices = Vec::new();
    for index in (0..slabs.all.len()).rev() {
        let slab = &mut slabs.all[index];
        if slab.free_bytes < slab.storage.bytes() {
            continue;
        }
        slab.idle_steps += 1;
        if slab.idle_steps > IDLE_STEPS || excess > 0 {
            excess = excess.saturating_sub(slab.free_bytes);
            if !devices.contains(&slab.device) {
                devices.push(slab.device);
            }
            slabs.all.remove(index);
        }
    }
    for device in devices {
        // Only a broken device refuses, and its next operator says so.
        unpin_dropped_slabs(device).ok();
    }
}

/// libtorch caches a dropped slab, and unpins it only once the stream that used it has caught up.
fn unpin_dropped_slabs(device: Device) -> Result<()> {
    side_stream(device)?.record()?.synchronize()?;
    Ok(device.empty_pinned_cache()?)
}

impl Slabs {
    fn pinned_bytes(&self) -> usize {
        self.all.iter().map(|slab| slab.storage.bytes()).sum()
    }

    fn excess_bytes(&self) -> usize {
        let ceiling = self.ceiling.unwrap_or(usize::MAX);
        self.pinned_bytes().saturating_sub(ceiling)
    }

    /// Pins slabs until `device` has `bytes` free.
    fn grow_to_have(&mut self, device: Device, bytes: usize) -> std::result::Result<(), Shortage> {
        let own = self.all.iter().filter(|slab| slab.device == device);
        let free_bytes: usize = own.map(|slab| slab.free_bytes).sum();
        let mut missing = bytes.saturating_sub(free_bytes);
        if missing == 0 {
            return Ok(());
        }
        let mut pinned = self.pinned_bytes();
        let needed = pinned + missing;
        let ceiling = self.ceiling.unwrap_or(usize::MAX);
        if needed > ceiling {
            return Err(Shortage::SystemRefused);
        }
        let limit = pin_limit(pinned).min(ceiling);
        if needed > limit {
            return Err(Shortage::LimitReached);
        }
        while missing > 0 {
            let wanted = missing.max(needed / WASTED_SHARE);
            let wanted = wanted.clamp(SMALLEST_SLAB_BYTES, LARGEST_SLAB_BYTES);
            let slab_bytes = 1 << wanted.min(limit - pinned).ilog2();
            let Ok(storage) = Storage::allocate_pinned(device, slab_bytes) else {
                self.ceiling = Some(pinned - pinned / RETURNED_SHARE);
                return Err(Shortage::SystemRefused);
            };
            self.all.push(Slab::new(device, storage));
            pinned += slab_bytes;
            missing = missing.saturating_sub(slab_bytes);
        }
        Ok(())
    }
}

impl Slab {
    fn new(device: Device, storage: Storage) -> Self {
        let whole = 0..storage.bytes();
        Self {
            device,
            storage,
            free_bytes: whole.len(),
            free: vec![whole],
            idle_steps: 0,
        }
    }

    /// Its first free piece, or as much of that as is wanted.
    fn take(&mut self, most_bytes: usize) -> Option<Piece> {
        let first = self.free.first_mut()?;
        let range = first.start..first.end.min(first.start + most_bytes);
        first.start = range.end;
        if first.start == first.end {
            self.free.remove(0);
        }
        self.free_bytes -= range.len();
        Some(Piece {
            storage: self.storage.clone(),
            range,
        })
    }

    fn give_back(&mut self, range: Range<usize>) {
        self.free_bytes += range.len();
        self.idle_steps = 0;
        let index = self.free.partition_point(|free| free.start < range.start);
        self.free.insert(index, range);
        self.free.dedup_by(|next, previous| {
            let touches = previous.end == next.start;
            if touches {
                previous.end = next.end;
            }
            touches
        });
    }
}
