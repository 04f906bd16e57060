//! From lines of text to batches with masked words.

use anyhow::{Context, Error, Result, ensure};
use tch::{Device, Kind, Tensor};
use tokenizers::{Tokenizer, TruncationParams};

const MASKED_SHARE: f64 = 0.15;

/// The token ids of each line, between `[CLS]` and `[SEP]`.
pub(crate) struct Corpus {
    samples: Vec<Vec<i64>>,
    mask_id: i64,
}

/// Samples padded to one length.
pub(crate) struct Batch {
    pub(crate) ids: Tensor,
    /// True at the real tokens.
    pub(crate) mask: Tensor,
}

/// A batch with some words replaced by `[MASK]`.
pub(crate) struct Cloze {
    pub(crate) batch: Batch,
    /// Where those words were, counted through the whole batch.
    pub(crate) positions: Tensor,
    pub(crate) answers: Tensor,
}

impl Corpus {
    pub(crate) fn new(text: &str, mut tokenizer: Tokenizer, max_length: usize) -> Result<Self> {
        let truncation = TruncationParams {
            max_length,
            ..Default::default()
        };
        let tokenizer = tokenizer
            .with_padding(None)
            .with_truncation(Some(truncation));
        let tokenizer = tokenizer.map_err(Error::from_boxed)?;
        let mut samples = Vec::new();
        for line in text.lines() {
            let tokens = tokenizer.encode(line, true).map_err(Error::from_boxed)?;
            if tokens.len() > 2 {
                samples.push(tokens.get_ids().iter().copied().map(i64::from).collect());
            }
        }
        ensure!(!samples.is_empty(), "the text has no words");
        let mask_id = tokenizer.token_to_id("[MASK]").map(i64::from);
        let mask_id = mask_id.context("the tokenizer has no [MASK] token")?;
        Ok(Self { samples, mask_id })
    }

    /// The samples of this step, starting over at the end of the text.
    pub(crate) fn batch(&self, step: usize, size: usize, device: Device) -> Batch {
        let first = step * size % self.samples.len();
        let samples = self.samples.iter().cycle().skip(first).take(size);
        let ids: Vec<_> = samples.map(|ids| Tensor::from_slice(ids)).collect();
        let ones: Vec<_> = ids.iter().map(Tensor::ones_like).collect();
        let pad = |rows: &[Tensor]| Tensor::pad_sequence(rows, true, 0.0, "right").to(device);
        Batch {
            ids: pad(&ids),
            mask: pad(&ones).to_kind(Kind::Bool),
        }
    }

    /// Masks a random share of the words, and at least one.
    pub(crate) fn hide_words(&self, Batch { ids, mask }: &Batch) -> Cloze {
        // A word has a real token after it, which `[SEP]` has not, and is not the leading `[CLS]`.
        let is_word = mask.logical_and(&mask.roll([-1], [1]));
        for end in [0, -1] {
            let _ = is_word.select(1, end).fill_(0);
        }
        let is_word = is_word.flatten(0, 1).to_kind(Kind::Float);
        let count = (is_word.sum(None).double_value(&[]) * MASKED_SHARE).ceil();
        let positions = is_word.multinomial(count as i64, false);
        let flat = ids.flatten(0, 1);
        Cloze {
            batch: Batch {
                ids: flat.index_fill(0, &positions, self.mask_id).view_as(ids),
                mask: mask.shallow_clone(),
            },
            answers: flat.index_select(0, &positions),
            positions,
        }
    }
}
