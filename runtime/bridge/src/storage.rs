//! Storages and version counters: what a tensor has that carries no autograd history.
//!
//! A storage's methods hide their operators from the observer, so they may run under its locks.

use std::ops::Range;

use tch::Tensor;

use crate::handle::handle;
use crate::{Device, Error, Layout, RawTensor, Result, Stream, ffi, retrying, tensor, unobserved};

handle! {
    /// A shared owner of the bytes behind any number of tensors.
    Storage = "tch_checkpoint::Storage", copy_storage, destroy_storage
}
handle! {
    /// A storage whose bytes may be freed. While it exists, no other storage gets its id.
    WeakStorage = "tch_checkpoint::WeakStorage", copy_weak_storage, destroy_weak_storage
}
handle! {
    /// The counter that a tensor and its views advance when they are changed in place.
    Version = "tch_checkpoint::Version", copy_version, destroy_version
}

/// The identity of a storage, for as long as it or a [`WeakStorage`] of it exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StorageId(pub(crate) usize);

impl Storage {
    /// Allocates bytes whose values are arbitrary.
    pub fn allocate(device: Device, bytes: usize) -> Result<Self> {
        retrying(device, true, || Self::allocate_once(device, bytes))
    }

    /// The same, but the observer does not hear of a failure on an accelerator.
    pub fn allocate_once(device: Device, bytes: usize) -> Result<Self> {
        Ok(unobserved(|| ffi::allocate(device, bytes))?)
    }

    /// Allocates host memory that `device` can copy to and from while it computes.
    pub fn allocate_pinned(device: Device, bytes: usize) -> Result<Self> {
        Ok(unobserved(|| ffi::allocate_pinned(device, bytes))?)
    }

    /// Its identity.
    pub fn id(&self) -> StorageId {
        StorageId(self.pointer.addr())
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        ffi::storage_bytes(self)
    }

    /// Where it lives.
    pub fn device(&self) -> Device {
        ffi::storage_device(self)
    }

    /// Whether no tensor and no other handle owns it.
    pub fn is_unique(&self) -> bool {
        ffi::is_unique(self)
    }

    /// A handle that does not keep the bytes alive.
    pub fn downgrade(&self) -> WeakStorage {
        ffi::downgrade(self)
    }

    /// A tensor without history over these bytes.
    pub fn view(&self, layout: &Layout) -> Result<Tensor> {
        layout.check_fits(self)?;
        let view = ffi::new_view(self, &layout.header, &layout.dims)?;
        // SAFETY: C++ has just made it with `new`.
        Ok(unsafe { tensor::adopt(view) })
    }

    /// All of its bytes, as a flat `u8` tensor.
    pub fn byte_view(&self) -> Result<Tensor> {
        let view = ffi::new_byte_view(self)?;
        // SAFETY: C++ has just made it with `new`.
        Ok(unsafe { tensor::adopt(view) })
    }

    /// A new storage with the same bytes, on the same device.
    pub fn duplicate(&self) -> Result<Self> {
        let copy = Self::allocate(self.device(), self.bytes())?;
        let (mut target, source) = (copy.byte_view()?, self.byte_view()?);
        unobserved(|| target.f_copy_(&source))?;
        Ok(copy)
    }

    /// Sets every byte to zero.
    pub fn zero(&self) -> Result<()> {
        Ok(unobserved(|| ffi::zero_bytes(self))?)
    }

    /// Queues a copy of `range` of `source` to `offset`, on the current stream, and does not wait.
    pub fn queue_copy_from(&self, offset: usize, source: &Self, range: Range<usize>) -> Result<()> {
        let length = range.len() as i64;
        let (target, source) = (self.byte_view()?, source.byte_view()?);
        unobserved(|| {
            let target = target.f_narrow(0, offset as i64, length)?;
            let source = source.f_narrow(0, range.start as i64, length)?;
            let (target, source) = (RawTensor::of(&target), RawTensor::of(&source));
            Ok(ffi::queue_copy(target, source)?)
        })
    }

    /// Copies bytes out of a storage on the CPU. Those that nothing has written are arbitrary.
    pub fn read(&self, offset: usize, target: &mut [u8]) -> Result<()> {
        if self.check_host_range(offset..offset.saturating_add(target.len()))? {
            ffi::read_bytes(self, offset, target);
        }
        Ok(())
    }

    /// Copies bytes into a storage on the CPU, as an operator in place would, but unobserved.
    pub fn write(&self, offset: usize, source: &[u8]) -> Result<()> {
        if self.check_host_range(offset..offset.saturating_add(source.len()))? {
            ffi::write_bytes(&mut self.clone(), offset, source);
        }
        Ok(())
    }

    /// Keeps the allocator from reusing these bytes until `stream` has run what is queued on it.
    pub fn used_on(&self, stream: Stream) -> Result<()> {
        Ok(ffi::record_stream(self, stream)?)
    }

    /// Whether this libtorch has [`take_bytes`](Self::take_bytes).
    pub fn can_take_bytes() -> bool {
        ffi::can_take_bytes()
    }

    /// Moves an accelerator's bytes to a new storage. This one keeps its size and its tensors, and any
    /// access to its bytes fails with `message`. It changes the storage as `resize_` would.
    pub fn take_bytes(&self, message: &str) -> Result<Self> {
        // The host may have a pointer into its own memory, but never reads an accelerator's.
        if self.device().is_cpu() {
            return Err(Error("the CPU's bytes cannot be taken".into()));
        }
        Ok(ffi::take_bytes(self, message)?)
    }

    /// Gives it the bytes of a storage of its size and device, which is left with none.
    pub fn put_bytes_back(&self, bytes: &Self) -> Result<()> {
        if self.device().is_cpu()
            || (bytes.device(), bytes.bytes()) != (self.device(), self.bytes())
        {
            return Err(Error("these bytes do not fit the storage".into()));
        }
        Ok(ffi::put_bytes_back(self, bytes)?)
    }

    /// Says whether the range holds any byte: an empty storage has no address to copy from.
    fn check_host_range(&self, range: Range<usize>) -> Result<bool> {
        if self.device().is_cpu() && range.end <= self.bytes() {
            return Ok(!range.is_empty());
        }
        Err(Error(format!(
            "bytes {range:?} are not in a storage on the CPU"
        )))
    }
}

impl WeakStorage {
    /// The storage, if something still owns it.
    pub fn upgrade(&self) -> Option<Storage> {
        Some(ffi::upgrade(self)).filter(|storage| !storage.pointer.is_null())
    }
}

impl Version {
    /// A number that no other counter has while this handle exists.
    pub fn id(&self) -> usize {
        self.pointer.addr()
    }

    /// Counts a change.
    pub fn advance(&self) {
        ffi::advance_version(self);
    }

    /// How often it has been advanced.
    pub fn current(&self) -> u32 {
        ffi::current_version(self)
    }

    /// Makes `tensor` count its changes on this counter.
    pub fn share_with(&self, tensor: &Tensor) -> Result<()> {
        Ok(ffi::share_version(RawTensor::of(tensor), self)?)
    }
}
