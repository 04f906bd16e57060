//! cuDNN's backend, through which convolutions and attention go. Each graph has one engine.

use std::ffi::c_void;
use std::slice;
use std::sync::Arc;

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
const ENGINE_COUNT: i32 = 802;

const NOT_SUPPORTED: Status = 3000;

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

/// Lists are empty and numbers are zero, but for the one engine.
#[unsafe(no_mangle)]
extern "C" fn cudnnBackendGetAttribute(
    descriptor: &Descriptor,
    attribute: i32,
    kind: i32,
    wanted: i64,
    count: Out<'_, i64>,
    values: *mut c_void,
) -> Status {
    let is_engine = matches!(attribute, HEURISTIC_RESULTS | ENGINE);
    match kind {
        _ if wanted == 0 || values.is_null() => {}
        // SAFETY: the caller has room for a value of this type.
        INT64 => unsafe {
            values
                .cast::<i64>()
                .write((attribute == ENGINE_COUNT).into())
        },
        // SAFETY: the same.
        INT32 => unsafe { values.cast::<i32>().write(0) },
        DESCRIPTOR if is_engine => {
            // SAFETY: the caller gives another descriptor, which this file made, to be filled.
            let result = unsafe { &mut **values.cast::<*mut Descriptor>() };
            // So the graph stays among the parts of whatever is made from the result.
            result.parts = descriptor.parts.clone();
        }
        _ => {}
    }
    give(count, (is_engine || matches!(kind, INT64 | INT32)).into())
}

#[unsafe(no_mangle)]
extern "C" fn cudnnBackendExecute(handle: &Handle, plan: &Descriptor) -> Status {
    let launch = |(name, work)| handle.stream.launch(&Launch::of_library(name, work));
    plan.work().map_or(NOT_SUPPORTED, launch)
}
