//! Choosing a device, and asking about it.

use std::ffi::c_char;
use std::hint::black_box;

use tch_checkpoint_dry_cuda::DEVICES;

use super::{INVALID_DEVICE, NOT_READY, OUT_OF_MEMORY, Out, SUCCESS, Status, give};
use crate::machine::{DEVICE, machine};

pub(super) const VERSION: i32 = 13_020;

/// An H100's properties: the number of its `cudaDeviceAttr`, its offset in `cudaDeviceProp`, and
/// its value. The others are 0.
const PROPERTIES: [(i32, usize, i32); 20] = [
    (1, 320, 1024), // Threads in a block
    (2, 324, 1024), // A block's sides
    (3, 328, 1024),
    (4, 332, 64),
    (5, 336, i32::MAX), // A grid's sides
    (6, 340, 65_535),
    (7, 344, 65_535),
    (8, 296, 48 << 10),   // A block's shared memory
    (10, 308, 32),        // Threads in a warp
    (12, 304, 65_536),    // A block's registers
    (16, 384, 132),       // Multiprocessors
    (38, 596, 50 << 20),  // The second-level cache
    (39, 604, 2048),      // A multiprocessor's threads
    (41, 588, 1),         // Unified addressing
    (75, 360, 9),         // The major compute capability
    (81, 624, 228 << 10), // A multiprocessor's shared memory
    (82, 632, 65_536),    // A multiprocessor's registers
    (95, 668, 1),         // Cooperative launches
    (97, 672, 227 << 10), // A block's shared memory, on request
    (106, 688, 32),       // A multiprocessor's blocks
];

answer! {
    cudaGetDeviceCount[]: i32 = DEVICES as i32;
    cudaDriverGetVersion[]: i32 = VERSION;
    cudaRuntimeGetVersion[]: i32 = VERSION;
    cudaDeviceCanAccessPeer[]: i32 = 0;
}
succeed!(cudaGetLastError, cudaPeekAtLastError);

#[unsafe(no_mangle)]
extern "C" fn cudaGetDevice(device: Out<'_, i32>) -> Status {
    // Each operator begins with this call. Its kernels' arguments will be built on the stack below
    // here, where their unused parts must not show an earlier operator's addresses and seeds.
    black_box(&mut [0_u8; 32 << 10]);
    give(device, DEVICE.get() as i32)
}

#[unsafe(no_mangle)]
extern "C" fn cudaSetDevice(device: u32) -> Status {
    if device as usize >= DEVICES {
        return INVALID_DEVICE;
    }
    DEVICE.set(device as usize);
    machine().enter();
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cudaDeviceSynchronize() -> Status {
    let mut machine = machine();
    let device = machine.enter();
    let end = machine.clock.end_of_device(device);
    machine.wait("cudaDeviceSynchronize", end);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetDeviceProperties(properties: Out<'_, [u8; 1008]>) -> Status {
    const TOTAL_MEMORY: usize = 288;
    let mut all = [0; 1008];
    let mut set = |offset: usize, bytes: &[u8]| all[offset..][..bytes.len()].copy_from_slice(bytes);
    set(0, b"Dry CUDA (no GPU)");
    set(TOTAL_MEMORY, &machine().memory.capacity.to_le_bytes());
    for (_, offset, value) in PROPERTIES {
        set(offset, &value.to_le_bytes());
    }
    give(properties, all)
}

#[unsafe(no_mangle)]
pub(super) extern "C" fn cudaDeviceGetAttribute(value: Out<'_, i32>, attribute: i32) -> Status {
    let property = PROPERTIES.iter().find(|(number, ..)| *number == attribute);
    give(value, property.map_or(0, |(.., value)| *value))
}

#[unsafe(no_mangle)]
pub(super) extern "C" fn cudaGetErrorString(status: Status) -> *const c_char {
    let text = match status {
        SUCCESS => c"no error",
        OUT_OF_MEMORY => c"out of memory",
        INVALID_DEVICE => c"invalid device ordinal",
        NOT_READY => c"device not ready",
        _ => c"dry CUDA does not answer this call",
    };
    text.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetErrorName(status: Status) -> *const c_char {
    cudaGetErrorString(status)
}
