//! Storages and version counters: what a tensor has that carries no autograd history.

use std::ops::Range;

use cxx::{ExternType, kind, type_id};
use tch::Tensor;

use crate::{Device, Error, Layout, RawTensor, Result, Stream, ffi, tensor};

macro_rules! handle {
    ($(#[$doc:meta])* $name:ident = $cxx:literal, $copy:ident, $destroy:ident) => {
        $(#[$doc])*
        #[repr(C)]
        pub struct $name {
            address: usize,
        }

        // SAFETY: the C++ type is one intrusive pointer, which may be moved bit for bit; tensor.h
        // asserts its size. Its count is atomic, so it may also be sent and shared.
        unsafe impl ExternType for $name {
            type Id = type_id!($cxx);
            type Kind = kind::Trivial;
        }

        impl Clone for $name {
            fn clone(&self) -> Self {
                ffi::$copy(self)
            }
        }

        impl Drop for $name {
            fn drop(&mut self) {
                // SAFETY: C++ constructed this handle, and nothing uses it after this.
                unsafe { ffi::$destroy(self) }
            }
        }
    };
}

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
    /// Allocates bytes without initialising them.
    pub fn allocate(device: Device, bytes: usize) -> Result<Self> {
        Ok(ffi::allocate(device, bytes)?)
    }

    /// Allocates host memory that an accelerator can copy to and from while it computes.
    pub fn allocate_pinned(bytes: usize) -> Result<Self> {
        Ok(ffi::allocate_pinned(bytes)?)
    }

    /// Its identity.
    pub fn id(&self) -> StorageId {
        StorageId(self.address)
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
        copy.byte_view()?.f_copy_(&self.byte_view()?)?;
        Ok(copy)
    }

    /// Queues a copy of all of `source` on the current stream, and does not wait for it.
    pub fn queue_copy_from(&self, source: &Self) -> Result<()> {
        let (target, source) = (self.byte_view()?, source.byte_view()?);
        Ok(ffi::queue_copy(
            RawTensor::of(&target),
            RawTensor::of(&source),
        )?)
    }

    /// Copies bytes out of a storage on the CPU.
    pub fn read(&self, offset: usize, target: &mut [u8]) -> Result<()> {
        if self.check_host_range(offset..offset.saturating_add(target.len()))? {
            ffi::read_bytes(self, offset, target);
        }
        Ok(())
    }

    /// Copies bytes into a storage on the CPU.
    pub fn write(&self, offset: usize, source: &[u8]) -> Result<()> {
        if self.check_host_range(offset..offset.saturating_add(source.len()))? {
            ffi::write_bytes(self, offset, source);
        }
        Ok(())
    }

    /// Keeps the allocator from reusing these bytes until `stream` has run what is queued on it.
    pub fn used_on(&self, stream: Stream) -> Result<()> {
        Ok(ffi::record_stream(self, stream)?)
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
        Some(ffi::upgrade(self)).filter(|storage| storage.address != 0)
    }
}

impl Version {
    /// How often it has been advanced.
    pub fn current(&self) -> u32 {
        ffi::current_version(self)
    }

    /// Whether both are one counter.
    pub fn is(&self, other: &Self) -> bool {
        self.address == other.address
    }

    /// Makes `tensor` count its changes on this counter.
    pub fn share_with(&self, tensor: &Tensor) -> Result<()> {
        Ok(ffi::share_version(RawTensor::of(tensor), self)?)
    }
}
