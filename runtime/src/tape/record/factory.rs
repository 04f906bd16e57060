//! Tensors that come from no other's values.
//!
//! Code fills them through raw pointers: `Tensor::from_slice` is `zeros` and then a copy. So one is
//! trusted to be what its factory made only after a look at its first use.

use std::sync::atomic::Ordering;

use tch_checkpoint_bridge::{Call, Dense, RawTensor, Storage, unobserved};

use super::slots::Content;
use super::tape::{Source, Tape};
use crate::base::error::Result;
use crate::graph::ValueId;

/// An element of any type, repeated to fill the array.
type Pattern = [u8; 16];

/// A factory's result before its first use.
#[derive(Clone, Copy)]
pub(super) enum Untouched {
    /// On the CPU, where a look costs no wait.
    Constant(ValueId, Pattern),
    /// It was set to zeros, so that replay can repeat any part that stays unfilled.
    Zeroed(ValueId),
    Empty,
}

impl Untouched {
    pub(super) fn value(self) -> Option<ValueId> {
        match self {
            Self::Constant(value, _) | Self::Zeroed(value) => Some(value),
            Self::Empty => None,
        }
    }

    pub(super) fn constant(value: ValueId, tensor: Dense<'_>) -> Option<Self> {
        let (mut pattern, item_size) = (Pattern::default(), tensor.layout().item_size());
        for element in pattern.chunks_mut(item_size) {
            tensor.storage().read(0, element).ok()?;
        }
        Some(Self::Constant(value, pattern))
    }
}

impl Tape {
    /// Runs `empty` or one of its kind.
    pub(super) fn record_empty(&mut self, call: &mut Call<'_>) -> Result<()> {
        call.run();
        let result = call.results().find_map(RawTensor::dense);
        let Some(tensor) = result.filter(|tensor| self.see_result(*tensor)) else {
            return Ok(());
        };
        let (id, storage, region) = (tensor.storage_id(), tensor.storage(), self.region());
        // Most are overwritten whole, and zeros would only cost time.
        let is_zeroed =
            region.check.is_full() || region.account.site().fills_buffers.load(Ordering::Relaxed);
        let mut untouched = Untouched::Empty;
        if is_zeroed && storage.bytes() > 0 {
            storage.zero()?;
            let zeros = self.add_value(Source::Zeros(storage.device()), storage.bytes());
            untouched = Untouched::Zeroed(zeros);
        }
        self.assign(id, Content::Untouched(untouched));
        Ok(())
    }

    /// Settles what a factory's result holds, at its first use, which `is_filling` a part of it.
    pub(super) fn touch(&mut self, tensor: Dense<'_>, is_filling: bool) -> Result<()> {
        let Content::Untouched(untouched) = self.see(tensor).content else {
            return Ok(());
        };
        if is_filling && !matches!(untouched, Untouched::Constant(..)) {
            let site = self.region().account.site();
            site.fills_buffers.store(true, Ordering::Relaxed);
        }
        let storage = tensor.storage();
        let value = match untouched {
            Untouched::Constant(value, pattern) => repeats(&storage, pattern)?.then_some(value),
            // Only a raw kernel's output is read before any operator has filled it.
            Untouched::Zeroed(value) if is_filling => self.is_zero(&storage)?.then_some(value),
            _ => None,
        };
        match value {
            Some(value) => {
                self.slot(storage.id()).content = Content::Value(value);
                self.check_value(&storage, value)
            }
            None => {
                self.assign(storage.id(), Content::Unknown);
                Ok(())
            }
        }
    }

    /// On an accelerator only a checked region looks, and stays checked if it finds anything.
    fn is_zero(&mut self, storage: &Storage) -> Result<bool> {
        if storage.device().is_cpu() {
            return repeats(storage, Pattern::default());
        }
        let is_zero =
            || -> Result<_> { Ok(storage.byte_view()?.f_eq(0)?.f_all()?.f_int64_value(&[])?) };
        let region = self.region();
        let is_filled = region.check.is_full() && unobserved(is_zero)? == 0;
        if is_filled {
            region.account.site().note_unseen_write();
        }
        Ok(!is_filled)
    }
}

fn repeats(storage: &Storage, pattern: Pattern) -> Result<bool> {
    const CHUNK_BYTES: usize = 16 << 10;
    let bytes = storage.bytes();
    let expected = pattern.repeat(bytes.min(CHUNK_BYTES).div_ceil(pattern.len()));
    let mut chunk = expected.clone();
    for offset in (0..bytes).step_by(CHUNK_BYTES) {
        let length = CHUNK_BYTES.min(bytes - offset);
        storage.read(offset, &mut chunk[..length])?;
        if chunk != expected {
            return Ok(false);
        }
    }
    Ok(true)
}
