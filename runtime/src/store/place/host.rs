//! Pinned host memory.

use std::ops::Range;

use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};
use tch_checkpoint_bridge::{Device, Storage, Stream};

use super::{Job, Replica, Sent, Transfer};
use crate::base::fault::Result;

/// A device's copies all run on one stream, so a block can be used again at once. libtorch's own
/// cache would wait for the device, and pin more while the host runs ahead.
static FREE_BLOCKS: Mutex<FxHashMap<(Device, usize), Vec<Storage>>> =
    Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

struct OnHost {
    stream: Stream,
    bytes: usize,
    blocks: Vec<Storage>,
}

pub(super) fn send(storage: &Storage, stream: Stream) -> Result<Sent> {
    let mut replica = OnHost {
        stream,
        bytes: storage.bytes(),
        blocks: Vec::new(),
    };
    for piece in pieces(replica.bytes) {
        let key = (stream.device, piece.len().next_power_of_two());
        let free = FREE_BLOCKS.lock().get_mut(&key).and_then(Vec::pop);
        let block = free.map_or_else(|| Storage::allocate_pinned(key.0, key.1), Ok)?;
        replica.blocks.push(block);
    }
    let transfer = Transfer::start(storage, stream, || {
        let mut blocks = replica.blocks.iter().zip(pieces(replica.bytes));
        blocks.try_for_each(|(block, piece)| block.queue_copy_from(0, storage, piece))
    })?;
    Ok((Box::new(replica), Some(transfer)))
}

impl Replica for OnHost {
    fn fetch(&self) -> Result<Job<Transfer>> {
        let allocate = || Storage::allocate(self.stream.device, self.bytes);
        let target = self.stream.scope(allocate)??;
        Ok(Job::done(Transfer::start(&target, self.stream, || {
            let mut blocks = self.blocks.iter().zip(pieces(self.bytes));
            blocks.try_for_each(|(block, at)| target.queue_copy_from(at.start, block, 0..at.len()))
        })))
    }
}

impl Drop for OnHost {
    fn drop(&mut self) {
        let free = &mut *FREE_BLOCKS.lock();
        for block in self.blocks.drain(..) {
            let key = (self.stream.device, block.bytes());
            free.entry(key).or_default().push(block);
        }
    }
}

/// libtorch rounds each pinned block up to a power of two, so all but the last piece are one, and
/// rounding that up wastes under a sixteenth of the whole.
fn pieces(bytes: usize) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let rest = Some(bytes - start).filter(|rest| *rest > 0)?;
        let is_last = rest.next_power_of_two() - rest <= bytes / 16;
        let length = if is_last { rest } else { 1 << rest.ilog2() };
        start += length;
        Some(start - length..start)
    })
}

#[test]
fn a_few_pieces_cover_the_bytes_and_waste_little() {
    for bytes in (1..5000).map(|number| number * 4099) {
        let pieces = Vec::from_iter(pieces(bytes));
        let pinned: usize = pieces
            .iter()
            .map(|piece| piece.len().next_power_of_two())
            .sum();
        assert_eq!(pieces.iter().map(Range::len).sum::<usize>(), bytes);
        assert!(pieces.len() <= 5 && pinned <= bytes + bytes / 16, "{bytes}");
    }
}
