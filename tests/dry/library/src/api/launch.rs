//! Registering and launching the kernels that are compiled into libtorch.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::slice;
use std::sync::{Mutex, OnceLock};

use super::stream::StreamHandle;
use super::{Address, INVALID_VALUE, Out, SUCCESS, Status, give};
use crate::kernel::{Signatures, describe, number, signatures};
use crate::machine::machine;

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Sides([u32; 3]);

/// How a launch is to be run. This is also the beginning of `cudaLaunchConfig_t`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Configuration {
    grid: Sides,
    block: Sides,
    shared_bytes: usize,
    stream: StreamHandle,
}

#[repr(C)]
struct FatBinaryWrapper {
    magic_and_version: u64,
    header: *const [u8; 16],
}

/// The kernels of one source file. Few files are ever needed, so each is read on its first launch.
struct Image {
    entries: &'static [u8],
    signatures: OnceLock<Signatures>,
}

/// Each kernel's name and image, by the address of its function on the host.
static KERNELS: Mutex<BTreeMap<Address, (&CStr, &Image)>> = Mutex::new(BTreeMap::new());

thread_local!(static PUSHED: Cell<Configuration> = Cell::default());

succeed!(
    __cudaRegisterFatBinaryEnd,
    __cudaUnregisterFatBinary,
    __cudaRegisterVar,
    cudaFuncSetAttribute,
    cudaKernelSetAttributeForDevice,
);
answer! {
    cudaOccupancyMaxActiveBlocksPerMultiprocessor[]: i32 = 2;
    cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags[]: i32 = 2;
    // Three sizes of memory, the most threads, registers, and the versions of PTX and of the code.
    cudaFuncGetAttributes[]: [i32; 12] = [0, 0, 0, 0, 0, 0, 1024, 32, 90, 90, 0, 48 << 10];
}

#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterFatBinary(wrapper: &FatBinaryWrapper) -> &'static Image {
    // SAFETY: the header gives its own size and that of the entries behind it. They are constants
    // of a library that is never unloaded.
    let entries = unsafe {
        let header = &*wrapper.header;
        let start = wrapper.header.cast::<u8>().add(number::<2>(header, 6));
        slice::from_raw_parts(start, number::<8>(header, 8))
    };
    Box::leak(Box::new(Image {
        entries,
        signatures: OnceLock::new(),
    }))
}

#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterFunction(
    image: &'static Image,
    function: Address,
    _device_function: Address,
    name: *const c_char,
) {
    // SAFETY: the name is a constant C string of a library that is never unloaded.
    let name = unsafe { CStr::from_ptr(name) };
    KERNELS
        .lock()
        .expect("a panic here ends the process")
        .insert(function, (name, image));
}

#[unsafe(no_mangle)]
extern "C" fn __cudaGetKernel(kernel: Out<'_, Address>, function: Address) -> Status {
    give(kernel, function)
}

#[unsafe(no_mangle)]
extern "C" fn __cudaPushCallConfiguration(
    grid: Sides,
    block: Sides,
    shared_bytes: usize,
    stream: StreamHandle,
) -> Status {
    PUSHED.set(Configuration {
        grid,
        block,
        shared_bytes,
        stream,
    });
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn __cudaPopCallConfiguration(
    grid: Out<'_, Sides>,
    block: Out<'_, Sides>,
    shared_bytes: Out<'_, usize>,
    stream: Out<'_, StreamHandle>,
) -> Status {
    let pushed = PUSHED.get();
    give(grid, pushed.grid);
    give(block, pushed.block);
    give(shared_bytes, pushed.shared_bytes);
    give(stream, pushed.stream)
}

#[unsafe(no_mangle)]
extern "C" fn cudaLaunchKernel(
    function: Address,
    grid: Sides,
    block: Sides,
    arguments: *const *const u8,
    shared_bytes: usize,
    stream: StreamHandle,
) -> Status {
    cudaLaunchKernelExC(
        &Configuration {
            grid,
            block,
            shared_bytes,
            stream,
        },
        function,
        arguments,
    )
}

#[unsafe(no_mangle)]
extern "C" fn __cudaLaunchKernel(
    function: Address,
    grid: Sides,
    block: Sides,
    arguments: *const *const u8,
    shared_bytes: usize,
    stream: StreamHandle,
) -> Status {
    cudaLaunchKernel(function, grid, block, arguments, shared_bytes, stream)
}

#[unsafe(no_mangle)]
extern "C" fn cudaLaunchKernelExC(
    configuration: &Configuration,
    function: Address,
    arguments: *const *const u8,
) -> Status {
    let kernel = KERNELS
        .lock()
        .expect("a panic here ends the process")
        .get(&function)
        .copied();
    let Some((name, image)) = kernel else {
        return INVALID_VALUE;
    };
    let name = name.to_string_lossy();
    let Some(sizes) = image
        .signatures
        .get_or_init(|| signatures(image.entries))
        .get(&*name)
    else {
        eprintln!("dry CUDA: cannot read an H100's code for {name}");
        return INVALID_VALUE;
    };
    // SAFETY: there is a pointer for each of the kernel's parameters, to a value of its size. C++
    // made them in other code, so their padding is arbitrary bytes to us, and not undefined ones.
    let argument = |(index, size): (usize, &usize)| unsafe {
        slice::from_raw_parts(*arguments.add(index), *size)
    };
    let arguments: Vec<_> = sizes.iter().enumerate().map(argument).collect();
    let launch = describe(&machine(), &name, configuration.grid.0, &arguments);
    configuration.stream.launch(&launch)
}
