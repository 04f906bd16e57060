//! What the ranks tell each other before they gather.
//!
//! Its size is fixed, since a collective with unequal sizes may abort the process. It is sent on
//! every step, since one rank cannot know whether another's step is checked.

use std::hash::{DefaultHasher, Hash, Hasher};

use tch::{Kind, Tensor};
use tch_checkpoint_bridge::{Device, Storage};

use super::group::{BAD_GATHER, Ranks};
use super::share::Share;
use crate::base::error::{Error, Result};

/// The sender's rank, and the five fields of its header.
const WORDS: usize = 6;

#[derive(Clone, Copy, Default)]
pub(super) struct Header {
    has_failed: bool,
    /// How many tensors are split, and their size in all.
    count: i64,
    bytes: i64,
    /// Hashes of those tensors' sizes and of their bytes.
    sizes: i64,
    contents: i64,
}

impl Header {
    pub(super) fn of<'a>(shares: impl Iterator<Item = &'a Share>) -> Result<Self> {
        let mut header = Self::default();
        let (mut sizes, mut contents) = (DefaultHasher::new(), DefaultHasher::new());
        for share in shares {
            header.count += 1;
            header.bytes += share.whole_bytes as i64;
            share.whole_bytes.hash(&mut sizes);
            share.fingerprint.hash(&mut contents)?;
        }
        header.sizes = sizes.finish() as i64;
        header.contents = contents.finish() as i64;
        Ok(header)
    }

    /// The header of a rank that cannot take part.
    pub(super) fn failed() -> Self {
        Self {
            has_failed: true,
            ..Self::default()
        }
    }

    /// Compares the headers of all ranks. It fails on every rank or on none.
    pub(super) fn agree(self, ranks: &Ranks, device: Device) -> Result<()> {
        let table = || -> Result<_> {
            let bytes = Storage::allocate(device, ranks.size * WORDS * size_of::<i64>())?;
            Ok(bytes.byte_view()?)
        };
        let (mut expected, found) = (table()?, table()?);
        let rows = Vec::from_iter((0..ranks.size).flat_map(|rank| self.words(rank)));
        expected.f_copy_(&Tensor::f_from_slice(&rows)?.f_view_dtype(Kind::Uint8)?)?;
        let own = &expected.f_chunk(ranks.size as i64, 0)?[ranks.rank];
        ranks.all_gather(&found, own)?;
        if found.f_eq_tensor(&expected)?.f_all()?.f_int64_value(&[])? != 0 {
            return Ok(());
        }
        let words = Vec::<i64>::try_from(found.f_view_dtype(Kind::Int64)?)?;
        Err(disagreement(words.as_chunks().0))
    }

    fn words(self, rank: usize) -> [i64; WORDS] {
        let Self {
            has_failed,
            count,
            bytes,
            sizes,
            contents,
        } = self;
        [
            rank as i64,
            has_failed.into(),
            count,
            bytes,
            sizes,
            contents,
        ]
    }

    /// The header in these words, if it is the one that `rank` sent.
    fn read(rank: usize, words: &[i64; WORDS]) -> Option<Self> {
        let [sender, has_failed, count, bytes, sizes, contents] = *words;
        (sender == rank as i64).then_some(Self {
            has_failed: has_failed != 0,
            count,
            bytes,
            sizes,
            contents,
        })
    }
}

fn disagreement(rows: &[[i64; WORDS]]) -> Error {
    let mut headers = Vec::new();
    for (rank, words) in rows.iter().enumerate() {
        match Header::read(rank, words) {
            Some(header) => headers.push(header),
            None => return BAD_GATHER,
        }
    }
    let first = headers[0];
    let find = |is_odd: &dyn Fn(&Header) -> bool| headers.iter().position(is_odd);
    let problem = if let Some(rank) = find(&|header| header.has_failed) {
        format!("rank {rank} could not make its share of the region's inputs ready; see its error")
    } else if let Some(rank) = find(&|header| header.sizes != first.sizes) {
        let Header { count, bytes, .. } = headers[rank];
        format!(
            "the region's inputs have unequal sizes: {} bytes in {} on rank 0, and {bytes} bytes \
             in {} on rank {rank}; give all ranks the same batch and the same `every`, `first` and \
             `group`, or remove `distribute_saved_activations` here",
            first.bytes,
            tensors(first.count),
            tensors(count),
        )
    } else if let Some(rank) = find(&|header| header.contents != first.contents) {
        format!(
            "the region's inputs differ between ranks 0 and {rank}, as under sequence parallelism \
             or with another seed for dropout, so no rank can hold a share for another; remove \
             `distribute_saved_activations` here"
        )
    } else {
        return BAD_GATHER;
    };
    Error::other(problem)
}

fn tensors(count: i64) -> String {
    format!("{count} tensor{}", if count == 1 { "" } else { "s" })
}
