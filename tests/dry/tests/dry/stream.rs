//! CUDA's streams, which tch does not expose.

use std::ffi::{CStr, c_void};
use std::mem::transmute;

use tch::Tensor;

/// `c10::cuda::CUDAStream`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Stream {
    device_type: i8,
    device: i8,
    id: i64,
}

impl Stream {
    /// One from the first GPU's pool.
    pub(crate) fn new() -> Self {
        let address = find(c"_ZN3c104cuda17getStreamFromPoolEba");
        // SAFETY: its name spells this signature, and it does not throw for a device that exists.
        let from_pool: extern "C" fn(bool, i8) -> Self = unsafe { transmute(address) };
        from_pool(false, 0)
    }

    /// The same device's default stream.
    pub(crate) fn default_beside(self) -> Self {
        Self { id: 0, ..self }
    }

    /// Makes this thread's operators use it.
    pub(crate) fn enter(self) {
        let address = find(c"_ZN3c104cuda20setCurrentCUDAStreamENS0_10CUDAStreamE");
        // SAFETY: its name spells this signature, and it does not throw for a stream of libtorch's.
        let set_current: extern "C" fn(Self) = unsafe { transmute(address) };
        set_current(self);
    }

    /// Tells the allocator that this stream uses the tensor, as `Tensor.record_stream` does.
    pub(crate) fn note_use_of(self, tensor: &Tensor) {
        let address = find(c"_ZN2at4_ops13record_stream4callERNS_6TensorEN3c106StreamE");
        // SAFETY: its name spells this signature, and it does not throw for a tensor on a GPU.
        let record: extern "C" fn(*const c_void, Self) = unsafe { transmute(address) };
        record(tensor.as_ptr().cast(), self);
    }
}

/// The library is loaded by `load_cuda`, so it cannot be linked to.
fn find(function: &CStr) -> *mut c_void {
    // SAFETY: the name is a C string.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, function.as_ptr()) };
    assert!(!address.is_null(), "libtorch has no {function:?}");
    address
}
