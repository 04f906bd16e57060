//! Dropout masks on the CPU, at one bit an element.
//!
//! The bits are not in order: bit `r` of each lane of a packed word comes from row `r` of a block.
//! That way whole words are shifted and combined, and the compiler vectorises both directions.

use std::sync::Arc;

use tch_checkpoint_bridge::{Device, Layout, Storage};

use super::account::Account;
use super::owned::OwnedStorage;
use crate::base::error::Result;

/// A row of this many words fills two cache lines, and any vector register a whole number of times.
const ROW_WORDS: usize = 16;
const ROW_BYTES: usize = 8 * ROW_WORDS;
/// A whole number of blocks for every element size, and small enough to stay in the cache.
const CHUNK_BYTES: usize = 64 * ROW_BYTES;

/// A storage whose elements are each zero or one other number.
#[derive(Clone)]
pub(crate) struct Mask {
    pub(crate) packed: Arc<OwnedStorage>,
    bytes: usize,
    lanes: Lanes,
    /// The bits of the one number that is not zero.
    number: u64,
}

impl Mask {
    /// Packs zeros and ones, unless their type is not one that dropout uses.
    pub(crate) fn pack(storage: &Storage, layout: &Layout, account: &Arc<Account>) -> Option<Self> {
        let (lanes, one) = (Lanes::new(layout.item_size()), layout.bits_of_one()?);
        let bytes = storage.bytes();
        let packed = Storage::allocate(Device::CPU, lanes.packed_bytes(bytes)).ok()?;
        let (mut chunk, mut bits) = ([0; CHUNK_BYTES], [0; CHUNK_BYTES / 8]);
        for offset in (0..bytes).step_by(CHUNK_BYTES) {
            let length = CHUNK_BYTES.min(bytes - offset);
            let bits = &mut bits[..lanes.packed_bytes(length)];
            storage.read(offset, &mut chunk[..length]).ok()?;
            lanes.pack(&chunk, one, bits);
            packed.write(lanes.packed_bytes(offset), bits).ok()?;
        }
        Some(Self {
            packed: OwnedStorage::held(packed, account),
            bytes,
            lanes,
            number: one,
        })
    }

    /// Whether a tensor with this layout has each element of the mask, and as the same type.
    pub(crate) fn is_read_whole_by(&self, layout: &Layout) -> bool {
        8 * layout.item_size() == self.lanes.bits && layout.covers(self.bytes)
    }

    /// The mask that `storage` holds after its division by one number, if zero has stayed zero.
    pub(crate) fn divided(&self, storage: &Storage) -> Option<Self> {
        let item_size = self.lanes.bits / 8;
        let (mut has_zero, mut number) = (false, None);
        for offset in (0..self.bytes.min(CHUNK_BYTES)).step_by(item_size) {
            let mut element = [0; 8];
            storage.read(offset, &mut element[..item_size]).ok()?;
            match u64::from_le_bytes(element) {
                0 => has_zero = true,
                other => number = Some(other),
            }
            if let (true, Some(number)) = (has_zero, number) {
                let mask = self.clone();
                return Some(Self { number, ..mask });
            }
        }
        None
    }

    pub(crate) fn unpack(&self) -> Result<Storage> {
        let packed = self.packed.get()?;
        let storage = Storage::allocate(Device::CPU, self.bytes)?;
        let (mut chunk, mut bits) = ([0; CHUNK_BYTES], [0; CHUNK_BYTES / 8]);
        for offset in (0..self.bytes).step_by(CHUNK_BYTES) {
            let length = CHUNK_BYTES.min(self.bytes - offset);
            let bits = &mut bits[..self.lanes.packed_bytes(length)];
            packed.read(self.lanes.packed_bytes(offset), bits)?;
            self.lanes.unpack(bits, self.number, &mut chunk);
            storage.write(offset, &chunk[..length])?;
        }
        Ok(storage)
    }
}

/// How elements lie in a 64-bit word.
#[derive(Clone, Copy)]
struct Lanes {
    /// The width of one element.
    bits: usize,
    /// A word in which the lowest bit of each element is set.
    lowest_bits: u64,
}

impl Lanes {
    fn new(item_size: usize) -> Self {
        let bits = 8 * item_size;
        let lowest_bits = (0..64).step_by(bits).map(|lane| 1 << lane).sum();
        Self { bits, lowest_bits }
    }

    fn packed_bytes(self, bytes: usize) -> usize {
        bytes.div_ceil(self.bits * ROW_BYTES) * ROW_BYTES
    }

    fn pack(self, elements: &[u8], one: u64, packed: &mut [u8]) {
        // Any bit that is set in the number tells it from zero.
        let telling_bit = one.trailing_zeros();
        let blocks = elements.chunks(self.bits * ROW_BYTES);
        for (block, packed) in blocks.zip(packed.as_chunks_mut::<ROW_BYTES>().0) {
            let mut words = [0; ROW_WORDS];
            for (bit, row) in block.as_chunks::<ROW_BYTES>().0.iter().enumerate() {
                for (word, element) in words.iter_mut().zip(row.as_chunks().0) {
                    let ones = u64::from_le_bytes(*element) >> telling_bit & self.lowest_bits;
                    *word |= ones << bit;
                }
            }
            for (bytes, word) in packed.as_chunks_mut().0.iter_mut().zip(words) {
                *bytes = word.to_le_bytes();
            }
        }
    }

    fn unpack(self, packed: &[u8], number: u64, elements: &mut [u8]) {
        let in_every_lane = number * self.lowest_bits;
        let blocks = elements.chunks_mut(self.bits * ROW_BYTES);
        for (block, packed) in blocks.zip(packed.as_chunks::<ROW_BYTES>().0) {
            for (bit, row) in block.as_chunks_mut::<ROW_BYTES>().0.iter_mut().enumerate() {
                for (element, word) in row.as_chunks_mut().0.iter_mut().zip(packed.as_chunks().0) {
                    let ones = u64::from_le_bytes(*word) >> bit & self.lowest_bits;
                    // This spreads each lowest bit over its whole lane.
                    let full_lanes = (ones << (self.bits - 1) << 1).wrapping_sub(ones);
                    *element = (full_lanes & in_every_lane).to_le_bytes();
                }
            }
        }
    }
}
