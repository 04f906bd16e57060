//! cuDNN's backend, through which convolutions and attention go.
//!
//! Each graph has an engine that needs no workspace. A test can give convolutions a second one,
//! which needs a workspace and is tried first. libtorch then falls back when memory is short.

use std::ffi::c_void;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::graph::Descriptor;
use crate::api::cublas::Handle;
use crate::api::{Out, SUCCESS, Status, give};
use crate::machine::Launch;

// Types of attributes.
const INT64: i32 = 3;
const POINTWISE_MODE: i32 = 14;
const DESCRIPTOR: i32 = 15;
const INT32: i32 = 23;

// Attributes.
const HEURISTIC_RESULTS: i32 = 202;
const ENGINE: i32 = 300;
const PLAN_WORKSPACE: i32 = 402;
const ENGINE_COUNT: i32 = 802;

const NOT_SUPPORTED: Status = 3000;

/// What the second engine needs. At zero there is no such engine.
static CONVOLUTION_WORKSPACE: AtomicUsize = AtomicUsize::new(0);

#[unsafe(no_mangle)]
extern "C" fn dry_cuda_set_convolution_workspace(bytes: usize) {
    CONVOLUTION_WORKSPACE.store(bytes, Ordering::Relaxed);
}

succeed!(cudnnBackendFinalize);

#[unsafe(no_mangle)]
extern "C" fn cudnnBackendCreateDescriptor(
    kind: i32,
    descriptor: Out<'_, Box<Descriptor>>,
) -> Status {
    give(
        descriptor,
        Box::new(Descriptor {
            kind,
            ..Descriptor::default()
        }),
    )
}

#[unsafe(no_mangle)]
extern "C" fn cudnnBackendDestroyDescriptor(_: Option<Box<Descriptor>>) -> Status {
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cudnnBackendSetAttribute(
    descriptor: &mut Descriptor,
    attribute: i32,
    kind: i32,
    count: usize,
    values: *const c_void,
) -> Status {
    match kind {
        _ if count == 0 => {}
        INT64 => {
            // SAFETY: the caller gives so many values of this type.
            let numbers = unsafe { slice::from_raw_parts(values.cast::<i64>(), count) };
            descriptor.numbers.insert(attribute, numbers.to_vec());
        }
        POINTWISE_MODE => {
            // SAFETY: a mode is a C enum.
            let mode = unsafe { *values.cast::<i32>() };
            descriptor.numbers.insert(attribute, vec![mode.into()]);
        }
        DESCRIPTOR => {
            // SAFETY: the caller gives so many other descriptors, which this file made.
            let parts =
                unsafe { slice::from_raw_parts(values.cast::<Option<&Descriptor>>(), count) };
            let copies = parts.iter().flatten().map(|part| Arc::new((*part).clone()));
            descriptor.parts.insert(attribute, copies.collect());
        }
        _ => {}
    }
    SUCCESS
}

/// Lists are empty and numbers are zero, but for the engines and their workspaces.
#[unsafe(no_mangle)]
extern "C" fn cudnnBackendGetAttribute(
    descriptor: &Descriptor,
    attribute: i32,
    kind: i32,
    wanted: i64,
    count: Out<'_, i64>,
    values: *mut c_void,
) -> Status {
    // The workspace of each engine that is asked for.
    let engines = match attribute {
        HEURISTIC_RESULTS => match CONVOLUTION_WORKSPACE.load(Ordering::Relaxed) {
            bytes @ 1.. if descriptor.is_forward_convolution() => vec![bytes, 0],
            _ => vec![0],
        },
        ENGINE => vec![descriptor.workspace()],
        _ => Vec::new(),
    };
    let number = match attribute {
        ENGINE_COUNT => 1,
        PLAN_WORKSPACE => descriptor.workspace() as i64,
        _ => 0,
    };
    match kind {
        _ if wanted == 0 || values.is_null() => {}
        // SAFETY: the caller has room for a value of this type.
        INT64 => unsafe { values.cast::<i64>().write(number) },
        // SAFETY: the same.
        INT32 => unsafe { values.cast::<i32>().write(0) },
        DESCRIPTOR => {
            for (index, workspace) in engines.iter().enumerate().take(wanted as usize) {
                // SAFETY: the caller gives `wanted` other descriptors, which this file made.
                let result = unsafe { &mut **values.cast::<*mut Descriptor>().add(index) };
                // So the graph stays among the parts of whatever is made from the result.
                result.parts = descriptor.parts.clone();
                result.own_workspace = *workspace;
            }
        }
        _ => {}
    }
    let found = match kind {
        INT64 | INT32 => 1,
        _ if wanted == 0 => engines.len() as i64,
        _ => wanted.min(engines.len() as i64),
    };
    give(count, found)
}

#[unsafe(no_mangle)]
extern "C" fn cudnnBackendExecute(handle: &Handle, plan: &Descriptor) -> Status {
    let Some((mut name, work)) = plan.work() else {
        return NOT_SUPPORTED;
    };
    if plan.workspace() > 0 {
        name = "cuDNN convolution, with a workspace";
    }
    handle.stream.launch(&Launch::of_library(name, work))
}
