//! The exported functions.
//!
//! Each is sound as long as its caller keeps to NVIDIA's documentation of it, which is what makes
//! a pointer argument a reference or a box here. One may leave out trailing arguments that it does
//! not read, as C's calling conventions allow. A function that is missing here reaches NVIDIA's own
//! library, which finds no GPU and returns an error.

#![allow(clippy::too_many_arguments, reason = "the signatures are NVIDIA's")]

/// Exports functions whose effect nothing here depends on.
macro_rules! succeed {
    ($($name:ident),* $(,)?) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> $crate::api::Status {
            $crate::api::SUCCESS
        }
    )*};
}

/// Exports functions that write one answer, after the arguments in brackets.
macro_rules! answer {
    ($($name:ident[$($skipped:ty),*]: $kind:ty = $value:expr;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($(_: $skipped,)* answer: $crate::api::Out<'_, $kind>) -> $crate::api::Status {
            $crate::api::give(answer, $value)
        }
    )*};
}

/// Exports the functions that create and destroy one kind of object.
macro_rules! object {
    ($kind:ty: $create:ident, $destroy:ident) => {
        answer! { $create[]: Box<$kind> = Box::default(); }

        #[unsafe(no_mangle)]
        extern "C" fn $destroy(_: Option<Box<$kind>>) -> $crate::api::Status {
            $crate::api::SUCCESS
        }
    };
}

mod control;
mod cublas;
mod cudnn;
mod device;
mod driver;
mod launch;
mod memory;
mod pages;
mod stream;

use std::mem::MaybeUninit;

/// Every library here takes 0 for success.
type Status = i32;
const SUCCESS: Status = 0;
const INVALID_VALUE: Status = 1;
const OUT_OF_MEMORY: Status = 2;
const INVALID_DEVICE: Status = 101;
const NOT_READY: Status = 600;
const NOT_SUPPORTED: Status = 801;

/// A pointer that is never followed.
type Address = usize;

/// Where the caller wants an answer, if it wants one.
type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

fn give<T>(out: Out<'_, T>, answer: T) -> Status {
    if let Some(out) = out {
        out.write(answer);
    }
    SUCCESS
}
