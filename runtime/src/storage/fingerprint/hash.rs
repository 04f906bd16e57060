//! The exact fingerprint of a storage on the CPU.
//!
//! It is taken twice a step of everything that autograd saves, so it must run at the speed of the
//! cache. libtorch folds the whole blocks of a large storage, on all of its threads. What is left is
//! hashed here, since a call into libtorch would take longer than a small storage does.

use std::hash::Hasher;

use rustc_hash::FxHasher;
use tch_checkpoint_bridge::{Storage, unobserved};

use super::sums::{Grid, storage_of};
use super::tolerance::Tolerance;
use crate::base::error::Result;

/// Bytes are read in chunks that stay in the first-level cache, together with their keys.
const CHUNK_BYTES: usize = 4096;
const CHUNK_WORDS: usize = CHUNK_BYTES / 8;

/// A number for each position in a chunk, from a linear congruential generator.
static KEYS: [u64; CHUNK_WORDS] = {
    let (mut keys, mut state, mut index) = ([0; CHUNK_WORDS], 1_u64, 0);
    while index < CHUNK_WORDS {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        // The generator's low bits have short periods.
        keys[index] = state ^ (state >> 29);
        index += 1;
    }
    keys
};

pub(super) fn of(storage: &Storage) -> Result<u64> {
    let grid = Grid::new(storage.bytes(), Tolerance::Exact);
    let mut hasher = FxHasher::default();
    if grid.block_bytes() > 0 {
        let folded = unobserved(|| storage_of(&grid.fold_blocks(storage)?))?;
        add_storage(&mut hasher, &folded, 0)?;
    }
    add_storage(&mut hasher, storage, grid.block_bytes())?;
    Ok(hasher.finish())
}

/// Adds the bytes from `start` on, with zeros to fill the last word.
fn add_storage(hasher: &mut FxHasher, storage: &Storage, start: usize) -> Result<()> {
    let (mut chunk, end) = ([0; CHUNK_BYTES], storage.bytes());
    for offset in (start..end).step_by(CHUNK_BYTES) {
        let length = CHUNK_BYTES.min(end - offset);
        let padded = length.next_multiple_of(8);
        storage.read(offset, &mut chunk[..length])?;
        chunk[length..padded].fill(0);
        hasher.write_u64(hash_of_chunk(&chunk[..padded]));
    }
    Ok(())
}

/// Mixes each word with its position's key, multiplies its halves, and adds up the products. That is
/// the NH hash of UMAC, which the compiler turns into vector instructions.
fn hash_of_chunk(bytes: &[u8]) -> u64 {
    let mut sum = 0_u64;
    for (word, key) in bytes.as_chunks().0.iter().zip(&KEYS) {
        let keyed = u64::from_le_bytes(*word) ^ key;
        sum = sum.wrapping_add((keyed & 0xffff_ffff).wrapping_mul(keyed >> 32));
    }
    sum
}
