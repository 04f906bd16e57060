//! Dry CUDA runs libtorch's CUDA code without a GPU. This crate is a program's side of it.
//!
//! The library in `library/` is preloaded, and answers for CUDA as two H100s whose kernels do
//! nothing. It shows bytes, launches, streams, waits and operations, and no value.

mod log;

use std::ffi::{CStr, c_char, c_void};
use std::mem::transmute;

pub use crate::log::{DEVICES, Kernel, Log, Operations, Stream};

/// Whether this process runs on dry CUDA.
pub fn is_present() -> bool {
    !find(c"dry_cuda_take_log").is_null()
}

/// The log since it was last taken.
pub fn take_log() -> Log {
    // SAFETY: the library exports it with this signature.
    let take: extern "C" fn() -> *const c_char = unsafe { transmute(need(c"dry_cuda_take_log")) };
    // SAFETY: it returns a C string that lasts until this thread calls it again.
    let json = unsafe { CStr::from_ptr(take()) };
    serde_json::from_slice(json.to_bytes()).expect("the library writes this crate's `Log`")
}

/// Gives the convolutions that have yet to run a second engine, which needs such a workspace.
pub fn set_convolution_workspace(bytes: usize) {
    let name = c"dry_cuda_set_convolution_workspace";
    // SAFETY: the library exports it with this signature.
    let set: extern "C" fn(usize) = unsafe { transmute(need(name)) };
    set(bytes);
}

/// From now on the log lists each kernel, and where it draws among this seed's random numbers.
///
/// The seed is looked for among a kernel's arguments, so it should be unlike any other number.
pub fn trace(seed: u64) {
    // SAFETY: the library exports it with this signature.
    let trace: extern "C" fn(u64) = unsafe { transmute(need(c"dry_cuda_trace")) };
    trace(seed);
}

/// Sets each device's memory, beyond which libtorch runs out of it.
pub fn set_capacity(bytes: usize) {
    // SAFETY: the library exports it with this signature.
    let set: extern "C" fn(usize) = unsafe { transmute(need(c"dry_cuda_set_capacity")) };
    set(bytes);
}

/// Sets the speed of the link to the host, in each direction.
pub fn set_link(bytes_per_second: f64) {
    // SAFETY: the library exports it with this signature.
    let set: extern "C" fn(f64) = unsafe { transmute(need(c"dry_cuda_set_link")) };
    set(bytes_per_second);
}

fn need(function: &CStr) -> *mut c_void {
    let address = find(function);
    assert!(!address.is_null(), "run this under `cargo xtask dry`");
    address
}

fn find(function: &CStr) -> *mut c_void {
    // SAFETY: the name is a C string.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, function.as_ptr()) }
}
