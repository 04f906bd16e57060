//! The driver and its management library. Kernels that are compiled at run time come this way.

use std::ffi::{CStr, c_char, c_void};

use tch_checkpoint_dry_cuda::DEVICES;

use super::device::{VERSION, cudaDeviceGetAttribute, cudaGetErrorString};
use super::stream::StreamHandle;
use super::{Address, INVALID_DEVICE, NOT_SUPPORTED, Out, SUCCESS, Status, give};
use crate::machine::{DEVICE, Launch, Work, machine};

succeed!(
    cuInit,
    cuCtxSetCurrent,
    cuFuncSetAttribute,
    cuTensorMapEncodeTiled,
    cuLogsRegisterCallback,
    cuLogsUnregisterCallback,
    nvmlInit,
    nvmlInit_v2,
    nvmlDeviceGetHandleByPciBusId_v2,
    nvmlDeviceGetNvLinkRemoteDeviceType,
    nvmlDeviceGetNvLinkRemotePciInfo_v2,
    nvmlDeviceGetGpuFabricInfoV,
);
answer! {
    cuDriverGetVersion[]: i32 = VERSION;
    cuModuleLoadData[]: Address = 1;
    nvmlDeviceGetCount_v2[]: u32 = DEVICES as u32;
    nvmlDeviceGetComputeRunningProcesses[Address]: u32 = 0;
    nvmlSystemGetCudaDriverVersion_v2[]: i32 = VERSION;
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetDriverEntryPointByVersion(
    name: *const c_char,
    function: Out<'_, *const c_void>,
    _version: u32,
    _flags: u64,
    outcome: Out<'_, i32>,
) -> Status {
    // libtorch asks at its start for many that it may never call.
    extern "C" fn missing() -> Status {
        NOT_SUPPORTED
    }
    // SAFETY: the name is a C string.
    let found = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name) }.cast_const();
    give(
        function,
        if found.is_null() {
            missing as *const c_void
        } else {
            found
        },
    );
    give(outcome, SUCCESS)
}

/// The compiler of kernels at run time asks for the driver's private functions, and does without.
#[unsafe(no_mangle)]
extern "C" fn cuGetExportTable() -> Status {
    NOT_SUPPORTED
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(status: Status, text: Out<'_, *const c_char>) -> Status {
    give(text, cudaGetErrorString(status))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: Out<'_, i32>, index: i32) -> Status {
    give(device, index)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(value: Out<'_, i32>, attribute: i32) -> Status {
    cudaDeviceGetAttribute(value, attribute)
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxGetState(
    device: u32,
    flags: Out<'_, u32>,
    is_active: Out<'_, i32>,
) -> Status {
    give(flags, 0);
    let has_context = machine().has_context.get(device as usize).copied();
    has_context.map_or(INVALID_DEVICE, |has| give(is_active, has.into()))
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: Out<'_, Address>, device: u32) -> Status {
    machine().has_context[device as usize] = true;
    give(context, device as usize + 1)
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetCurrent(context: Out<'_, Address>) -> Status {
    let device = DEVICE.get();
    give(
        context,
        if machine().has_context[device] {
            device + 1
        } else {
            0
        },
    )
}

struct Function {
    name: String,
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleGetFunction(
    function: Out<'_, Box<Function>>,
    _module: Address,
    name: *const c_char,
) -> Status {
    // SAFETY: the name is a C string.
    let name = unsafe { CStr::from_ptr(name) }
        .to_string_lossy()
        .into_owned();
    give(function, Box::new(Function { name }))
}

/// The sizes of its arguments are not known, so it is seen to touch nothing.
#[unsafe(no_mangle)]
extern "C" fn cuLaunchKernel(
    Function { name }: &Function,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    _block_x: u32,
    _block_y: u32,
    _block_z: u32,
    _shared_bytes: u32,
    stream: StreamHandle,
) -> Status {
    let (grid, work) = ([grid_x, grid_y, grid_z], Work::Bytes(0));
    stream.launch(&Launch {
        name,
        grid,
        work,
        offset: None,
    })
}
