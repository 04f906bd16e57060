//! The exact fingerprint of a storage on the CPU.
//!
//! It is taken twice a step of everything that autograd saves, so it must run at the speed of the
//! cache. libtorch folds the whole blocks of a large storage, on all of its threads. What is left is
//! hashed here, since a call into libtorch would take longer than a small storage does.

use std::hash::Hasher;

use rustc_hash::FxHasher;
use tch_checkpoint_bridge::{Storage, unobserved};

use super::Tolerance;
use super::sums::{Grid, storage_of};
use crate::base::fault::Result;

/// How many words are added side by side. Their four sums each fit the 16 registers of SSE2.
const LANES: usize = 4;
const ROW_BYTES: usize = 8 * LANES;
/// Bytes are read in chunks that stay in the first-level cache.
const CHUNK_BYTES: usize = 4096;

pub(super) fn of(storage: &Storage) -> Result<u64> {
    let grid = Grid::new(storage.bytes(), Tolerance::Exact);
    let mut checksum = Checksum::default();
    if grid.block_bytes() > 0 {
        let folded = unobserved(|| storage_of(&grid.fold_blocks(storage)?))?;
        checksum.add_storage(&folded, 0)?;
    }
    checksum.add_storage(storage, grid.block_bytes())?;
    Ok(checksum.finish())
}

/// Fletcher's checksum: a running sum, and the sum of its values, which weighs each word by its
/// position. The words' upper halves get a second pair of sums, since top bits overflow the first.
#[derive(Default)]
struct Checksum {
    words: [u64; LANES],
    weighted_words: [u64; LANES],
    halves: [u64; LANES],
    weighted_halves: [u64; LANES],
}

impl Checksum {
    /// Adds the bytes from `start` on, with zeros to fill the last row.
    fn add_storage(&mut self, storage: &Storage, start: usize) -> Result<()> {
        let (mut chunk, end) = ([0; CHUNK_BYTES], storage.bytes());
        for offset in (start..end).step_by(CHUNK_BYTES) {
            let length = CHUNK_BYTES.min(end - offset);
            let padded = length.next_multiple_of(ROW_BYTES);
            storage.read(offset, &mut chunk[..length])?;
            chunk[length..padded].fill(0);
            self.add_rows(&chunk[..padded]);
        }
        Ok(())
    }

    fn add_rows(&mut self, bytes: &[u8]) {
        for row in bytes.as_chunks::<ROW_BYTES>().0 {
            for (lane, word) in row.as_chunks().0.iter().enumerate() {
                let word = u64::from_le_bytes(*word);
                let words = self.words[lane].wrapping_add(word);
                let halves = self.halves[lane].wrapping_add(word >> 32);
                (self.words[lane], self.halves[lane]) = (words, halves);
                self.weighted_words[lane] = self.weighted_words[lane].wrapping_add(words);
                self.weighted_halves[lane] = self.weighted_halves[lane].wrapping_add(halves);
            }
        }
    }

    fn finish(&self) -> u64 {
        let mut hasher = FxHasher::default();
        let sums = [
            self.words,
            self.weighted_words,
            self.halves,
            self.weighted_halves,
        ];
        // As bytes, which this hasher mixes well. It would only add and multiply numbers.
        hasher.write(
            sums.map(|lanes| lanes.map(u64::to_le_bytes))
                .as_flattened()
                .as_flattened(),
        );
        hasher.finish()
    }
}
