//! Room on the host for one storage's bytes: pinned if that can be had, and else pageable.

use std::ops::Range;
use std::path::Path;

use tch_checkpoint_bridge::{self as bridge, Device, Storage, Stream};

use super::pinned::{self, Piece, Shortage};
use super::transfer::Transfer;
use crate::base::error::{Error, Result};
use crate::base::host;
use crate::storage::fingerprint::note_busy_link;

/// Offload leaves this much of the host's memory, which is enough for a step's own small objects.
/// The system kills a process that takes the last of it, where a full device is only an error.
const SPARE_BYTES: usize = 1 << 30;

/// Which of the host's memory will do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Memory {
    Pinned,
    Any,
}

pub(super) struct HostBuffer {
    /// The pieces are in order, and the last may be longer than it needs to be.
    pieces: Vec<Piece>,
    bytes: usize,
    is_pinned: bool,
}

/// The part of a range of a buffer that lies in one piece.
struct Part<'a> {
    storage: &'a Storage,
    in_storage: Range<usize>,
    in_range: Range<usize>,
}

impl HostBuffer {
    /// Room for what leaves `device`, with the reason why it is not pinned, if it is not.
    pub(super) fn reserve(
        device: Device,
        bytes: usize,
        memory: Memory,
    ) -> Result<(Self, Option<Shortage>)> {
        let shortage = match Self::pinned(device, bytes) {
            Ok(buffer) => return Ok((buffer, None)),
            Err(shortage) => shortage,
        };
        if memory == Memory::Pinned {
            return Err(Error::other(shortage.to_string()));
        }
        let free = host::free_bytes(Path::new("/")).unwrap_or(usize::MAX);
        if bytes > free.saturating_sub(SPARE_BYTES) {
            return Err(Error::other(format!(
                "{shortage}, and the host has too little memory free"
            )));
        }
        let storage = Storage::allocate(Device::CPU, bytes)?;
        Ok((Self::pageable(storage), Some(shortage)))
    }

    pub(super) fn pinned(device: Device, bytes: usize) -> std::result::Result<Self, Shortage> {
        Ok(Self {
            pieces: pinned::take(device, bytes)?,
            bytes,
            is_pinned: true,
        })
    }

    /// The bytes of a storage on the CPU.
    pub(super) fn pageable(storage: Storage) -> Self {
        let bytes = storage.bytes();
        let range = 0..bytes;
        Self {
            pieces: vec![Piece { storage, range }],
            bytes,
            is_pinned: false,
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Starts filling it from a storage on a device.
    pub(super) fn download(&self, source: &Storage, computing: Stream) -> Result<Transfer> {
        let transfer = self.copy(source, computing, || self.queue_download(source))?;
        if let Some(end) = transfer.end() {
            note_busy_link(computing.device, end)?;
        }
        Ok(transfer)
    }

    /// Queues those copies on the current stream, with no regard to any other.
    pub(super) fn queue_download(&self, source: &Storage) -> bridge::Result<()> {
        for part in self.parts(0..self.bytes) {
            part.storage
                .queue_copy_from(part.in_storage.start, source, part.in_range)?;
        }
        Ok(())
    }

    /// Starts copying it to a storage on a device.
    pub(super) fn upload(&self, target: &Storage, computing: Stream) -> Result<Transfer> {
        self.copy(target, computing, || {
            for part in self.parts(0..self.bytes) {
                target.queue_copy_from(part.in_range.start, part.storage, part.in_storage)?;
            }
            Ok(())
        })
    }

    /// Copies bytes out of it, once no queued copy fills it any more.
    pub(super) fn read(&self, offset: usize, target: &mut [u8]) -> Result<()> {
        for part in self.parts(offset..offset + target.len()) {
            let target = &mut target[part.in_range];
            part.storage.read(part.in_storage.start, target)?;
        }
        Ok(())
    }

    /// Copies bytes into it, once no queued copy uses it any more.
    pub(super) fn write(&mut self, offset: usize, source: &[u8]) -> Result<()> {
        for part in self.parts(offset..offset + source.len()) {
            let source = &source[part.in_range];
            part.storage.write(part.in_storage.start, source)?;
        }
        Ok(())
    }

    fn copy(
        &self,
        on_device: &Storage,
        computing: Stream,
        queue_copies: impl FnOnce() -> bridge::Result<()>,
    ) -> Result<Transfer> {
        let transfer = Transfer::start(on_device, computing, queue_copies)?;
        // Nothing keeps pageable memory from being freed or reused while a copy is still queued.
        if !self.is_pinned
            && let Some(end) = transfer.end()
        {
            end.synchronize()?;
        }
        Ok(transfer)
    }

    fn parts(&self, range: Range<usize>) -> impl Iterator<Item = Part<'_>> {
        let mut piece_end = 0;
        self.pieces.iter().filter_map(move |piece| {
            let piece_start = piece_end;
            piece_end += piece.range.len();
            let (start, end) = (range.start.max(piece_start), range.end.min(piece_end));
            if start >= end {
                return None;
            }
            let offset = piece.range.start + (start - piece_start);
            Some(Part {
                storage: &piece.storage,
                in_storage: offset..offset + (end - start),
                in_range: start - range.start..end - range.start,
            })
        })
    }
}

impl Drop for HostBuffer {
    fn drop(&mut self) {
        if self.is_pinned {
            pinned::give_back(std::mem::take(&mut self.pieces));
        }
    }
}
