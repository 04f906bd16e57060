//! What a program may ask of dry CUDA itself.

use std::cell::RefCell;
use std::ffi::{CString, c_char};

use crate::machine::machine;

/// The log as JSON, which lasts until this thread asks again.
#[unsafe(no_mangle)]
extern "C" fn dry_cuda_take_log() -> *const c_char {
    thread_local!(static JSON: RefCell<CString> = RefCell::default());
    let json = serde_json::to_vec(&machine().take_log()).expect("a log is plain data");
    JSON.set(CString::new(json).expect("JSON has no zero byte"));
    JSON.with_borrow(|json| json.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn dry_cuda_trace(seed: u64) {
    machine().traced_seed = Some(seed);
}

#[unsafe(no_mangle)]
extern "C" fn dry_cuda_set_capacity(bytes: usize) {
    machine().memory.capacity = bytes;
}

#[unsafe(no_mangle)]
extern "C" fn dry_cuda_set_link(bytes_per_second: f64) {
    machine().link_bytes_per_second = Some(bytes_per_second);
}
