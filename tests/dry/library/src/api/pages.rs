//! The driver's virtual memory, from which libtorch makes its expandable segments.
//!
//! Addresses cost nothing. Pages count against the device from their creation to their release.

use std::env;

use super::{Address, INVALID_VALUE, NOT_SUPPORTED, OUT_OF_MEMORY, Out, SUCCESS, Status, give};
use crate::machine::{PAGE, device_of, machine};

succeed!(cuMemMap, cuMemUnmap, cuMemSetAccess, cuMemAddressFree);
answer! {
    cuMemGetAllocationGranularity[]: usize = PAGE;
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAddressReserve(address: Out<'_, Address>, bytes: usize) -> Status {
    if env::var_os("DRY_CUDA_NO_PAGES").is_some() {
        return NOT_SUPPORTED;
    }
    let mut machine = machine();
    let device = machine.enter();
    give(address, machine.memory.take_addresses(device, bytes))
}

/// The start of `CUmemAllocationProp`.
#[repr(C)]
struct Properties {
    kind: i32,
    handle_kinds: i32,
    location_kind: i32,
    device: u32,
}

/// A handle is an address that nothing else has.
#[unsafe(no_mangle)]
extern "C" fn cuMemCreate(
    handle: Out<'_, Address>,
    bytes: usize,
    properties: &Properties,
) -> Status {
    let reserved = machine().memory.reserve(properties.device as usize, bytes);
    reserved.map_or(OUT_OF_MEMORY, |start| give(handle, start))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemRelease(handle: Address) -> Status {
    let released =
        device_of(handle).and_then(|device| machine().memory.reserved[device].remove(handle));
    released.map_or(INVALID_VALUE, |_| SUCCESS)
}
