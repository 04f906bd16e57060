//! Allocating and copying.

use std::ffi::c_void;
use std::mem::transmute;
use std::ptr;
use std::sync::LazyLock;

use super::stream::StreamHandle;
use super::{Address, INVALID_VALUE, OUT_OF_MEMORY, Out, SUCCESS, Status, give};
use crate::machine::{device_of, machine};

#[unsafe(no_mangle)]
extern "C" fn cudaMalloc(address: Out<'_, Address>, bytes: usize) -> Status {
    let mut machine = machine();
    let device = machine.enter();
    let reserved = if bytes == 0 {
        Some(0)
    } else {
        machine.memory.reserve(device, bytes)
    };
    reserved.map_or(OUT_OF_MEMORY, |start| give(address, start))
}

#[unsafe(no_mangle)]
extern "C" fn cudaFree(address: Address) -> Status {
    let mut machine = machine();
    machine.enter();
    let Some(device) = device_of(address) else {
        return if address == 0 { SUCCESS } else { INVALID_VALUE };
    };
    let end = machine.clock.end_of_device(device);
    machine.wait("cudaFree", end);
    machine.memory.reserved[device]
        .remove(address)
        .map_or(INVALID_VALUE, |_| SUCCESS)
}

#[unsafe(no_mangle)]
extern "C" fn cudaMemGetInfo(free: Out<'_, usize>, total: Out<'_, usize>) -> Status {
    let mut machine = machine();
    let device = machine.enter();
    give(free, machine.memory.free_bytes(device));
    give(total, machine.memory.capacity)
}

/// `c10::reportMemoryUsageToProfiler`. CUDA sees only the allocator's large blocks, and this is how
/// the allocator tells of each tensor in them.
#[unsafe(export_name = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE")]
extern "C" fn note_tensor(address: Address, change: i64, used: usize, cached: usize, device: u16) {
    type Report = extern "C" fn(Address, i64, usize, usize, u16);
    static OF_LIBTORCH: LazyLock<Option<Report>> = LazyLock::new(|| {
        let name = c"_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE";
        // SAFETY: the names are C strings, the library stays loaded, and the function that is
        // found, if any, has the signature that its name spells.
        unsafe {
            let c10 = libc::dlopen(c"libc10.so".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            (!c10.is_null()).then(|| {
                transmute::<*mut c_void, Option<Report>>(libc::dlsym(c10, name.as_ptr()))
            })?
        }
    });
    if device_of(address).is_some() {
        let tensors = &mut machine().memory.tensors;
        match usize::try_from(change) {
            Ok(bytes) => tensors.insert(address, bytes),
            Err(_) => _ = tensors.remove(address),
        }
    }
    if let Some(report) = *OF_LIBTORCH {
        report(address, change, used, cached, device);
    }
}

/// Its pages take no memory until the host writes to them.
#[unsafe(no_mangle)]
extern "C" fn cudaHostAlloc(address: Out<'_, Address>, bytes: usize) -> Status {
    if bytes == 0 {
        return give(address, 0);
    }
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: a new anonymous mapping touches no other.
    let start = unsafe { libc::mmap(ptr::null_mut(), bytes, access, kind, -1, 0) };
    if start == libc::MAP_FAILED {
        return OUT_OF_MEMORY;
    }
    if cudaHostRegister(start as Address, bytes) != SUCCESS {
        // SAFETY: these pages were mapped just above, and nothing has their address.
        unsafe { libc::munmap(start, bytes) };
        return OUT_OF_MEMORY;
    }
    give(address, start as Address)
}

#[unsafe(no_mangle)]
extern "C" fn cudaMallocHost(address: Out<'_, Address>, bytes: usize) -> Status {
    cudaHostAlloc(address, bytes)
}

#[unsafe(no_mangle)]
extern "C" fn cudaFreeHost(address: *mut c_void) -> Status {
    match machine().memory.pinned.remove(address as Address) {
        // SAFETY: `cudaHostAlloc` mapped these bytes, and their owner is done with them.
        Some(bytes) => unsafe { libc::munmap(address, bytes) },
        None if address.is_null() => SUCCESS,
        None => INVALID_VALUE,
    }
}

#[unsafe(no_mangle)]
extern "C" fn cudaHostRegister(address: Address, bytes: usize) -> Status {
    let mut machine = machine();
    machine.enter();
    if machine.memory.pin(address, bytes) {
        SUCCESS
    } else {
        OUT_OF_MEMORY
    }
}

#[unsafe(no_mangle)]
extern "C" fn cudaHostUnregister(address: Address) -> Status {
    machine()
        .memory
        .pinned
        .remove(address)
        .map_or(INVALID_VALUE, |_| SUCCESS)
}

#[repr(C)]
struct PointerAttributes {
    /// Pageable, pinned or on a device: 0, 1 or 2.
    place: i32,
    device: i32,
    on_device: Address,
    on_host: Address,
}

#[unsafe(no_mangle)]
extern "C" fn cudaPointerGetAttributes(
    attributes: Out<'_, PointerAttributes>,
    address: Address,
) -> Status {
    let (place, device, on_device, on_host) = match device_of(address) {
        Some(device) => (2, device as i32, address, 0),
        None if machine().memory.pinned.rest(address).is_some() => (1, 0, address, address),
        None => (0, -2, 0, address),
    };
    give(
        attributes,
        PointerAttributes {
            place,
            device,
            on_device,
            on_host,
        },
    )
}

#[unsafe(no_mangle)]
extern "C" fn cudaMemsetAsync(
    _target: Address,
    _value: i32,
    bytes: usize,
    stream: StreamHandle,
) -> Status {
    let mut machine = machine();
    let stream = stream.on(&mut machine);
    machine.touch(stream, bytes);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cudaMemset(target: Address, value: i32, bytes: usize) -> Status {
    cudaMemsetAsync(target, value, bytes, StreamHandle::default())
}

#[unsafe(no_mangle)]
extern "C" fn cudaMemcpyAsync(
    target: *mut u8,
    source: Address,
    bytes: usize,
    _direction: i32,
    stream: StreamHandle,
) -> Status {
    let mut machine = machine();
    let stream = stream.on(&mut machine);
    machine.copy(stream, target as Address, source, bytes);
    if device_of(target as Address).is_some() {
        return SUCCESS;
    }
    let is_pinned = machine.memory.pinned.rest(target as Address).is_some();
    if !is_pinned {
        machine.wait_for_stream("cudaMemcpyAsync to pageable memory", stream);
    }
    // No kernel ran, so numbers read as zero, and a lone boolean as true: every comparison holds.
    // Large pinned buffers are left alone, so that they take no memory.
    if !is_pinned || bytes <= 4096 {
        // SAFETY: the caller gave so many bytes of the host's to be written.
        unsafe { target.write_bytes(u8::from(bytes == 1), bytes) };
    }
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cudaMemcpy(target: *mut u8, source: Address, bytes: usize, direction: i32) -> Status {
    cudaMemcpyAsync(target, source, bytes, direction, StreamHandle::default());
    let mut machine = machine();
    let stream = StreamHandle::default().on(&mut machine);
    machine.wait_for_stream("cudaMemcpy", stream);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cudaMemcpyPeerAsync(
    target: *mut u8,
    _target_device: i32,
    source: Address,
    _source_device: i32,
    bytes: usize,
    stream: StreamHandle,
) -> Status {
    cudaMemcpyAsync(target, source, bytes, 0, stream)
}
