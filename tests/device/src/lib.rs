//! A libtorch backend for tests, so that the accelerator's code path runs without one.
//!
//! It has two devices on the `PrivateUse1` key, each with an allocator, a generator and streams.
//! Kernels fall back to the CPU. An asynchronous copy happens only when something waits for it,
//! and bytes that two streams use without a wait between them are overwritten.

use tch::Tensor;
use tch_checkpoint_bridge::{Device, RawTensor};

pub use ffi::{
    Kernel, Log, Wait, fail_allocation, ignore, install_foreign_engine, register_secret_writer,
    reset, round_differently, set_capacity, take_log,
};

// The visibility of generated items is cxx's.
#[allow(unreachable_pub)]
#[cxx::bridge(namespace = "simulated")]
mod ffi {
    /// A kind of wait that the device can be told to skip.
    #[derive(Debug)]
    enum Wait {
        /// The stream that copies waits for an event.
        BySideStream,
        /// Any other stream waits for an event.
        ByComputingStream,
        /// A thread waits for an event.
        ByHost,
    }

    /// One run of a kernel.
    #[derive(Debug)]
    struct Kernel {
        /// Its operator, such as `aten::sin`.
        name: String,
        /// The device's number.
        device: i8,
        /// The stream's number on that device.
        stream: i64,
        /// Tells apart the threads that queue kernels.
        thread: usize,
    }

    /// What the devices have done.
    #[derive(Debug)]
    struct Log {
        /// In order.
        kernels: Vec<Kernel>,
        /// How often a thread waited for a device.
        host_waits: usize,
        /// How often memory was used or freed out of order.
        races: usize,
        /// How often a default generator was given a state in the way that counts as seeding it.
        reseeds: usize,
        /// How many blocks the allocator was asked for.
        allocations: usize,
    }

    // SAFETY: these match cpp/api.h, and lock what they share. Those that can throw return a
    // `Result`.
    unsafe extern "C++" {
        include!("simulated/cpp/api.h");

        #[namespace = "tch_checkpoint"]
        type RawTensor = tch_checkpoint_bridge::RawTensor;
        type Made;

        fn get(self: &Made) -> &RawTensor;

        /// Registers the backend if need be, finishes its work, seeds it and empties its log.
        fn reset();
        /// Skips one kind of wait until the next reset.
        fn ignore(wait: Wait);
        /// Until the next reset, each call of this operator has relative errors of its own, of up to
        /// `error`. That holds on the devices, and for `aten::alias_copy` on the CPU.
        fn round_differently(name: &str, error: f64);
        /// Until the next reset, the allocation fails that brings the log's count to this number.
        fn fail_allocation(number: usize);
        /// Until the next reset, each device has only this many bytes.
        fn set_capacity(bytes: usize);
        /// The log since it was last taken.
        fn take_log() -> Log;
        fn send(tensor: &RawTensor, device: i8) -> Result<UniquePtr<Made>>;

        fn rrelu_in_training(tensor: &RawTensor, in_place: bool) -> Result<UniquePtr<Made>>;
        /// Registers the operator that [`secret_writer`](super::secret_writer) calls.
        fn register_secret_writer() -> Result<()>;
        fn call_secret_writer(tensor: &RawTensor) -> Result<UniquePtr<Made>>;
        /// Makes autograd use an engine of another library's, as importing PyTorch does.
        fn install_foreign_engine();
    }
}

/// One of the two devices, which `tch` cannot name.
pub fn device(index: i8) -> Device {
    const PRIVATE_USE_1: i8 = 20;
    Device {
        kind: PRIVATE_USE_1,
        index,
    }
}

/// Copies a tensor to a device, with its history.
pub fn send(tensor: &Tensor, device: i8) -> Tensor {
    adopt(ffi::send(RawTensor::of(tensor), device))
}

/// RReLU with random slopes.
pub fn rrelu_in_training(tensor: &Tensor, in_place: bool) -> Tensor {
    adopt(ffi::rrelu_in_training(RawTensor::of(tensor), in_place))
}

/// A custom operator that returns a copy of a contiguous float tensor on the CPU, and adds one to
/// the original without declaring it.
pub fn secret_writer(tensor: &Tensor) -> Tensor {
    assert!(tensor.is_contiguous());
    adopt(ffi::call_secret_writer(RawTensor::of(tensor)))
}

fn adopt(made: Result<cxx::UniquePtr<ffi::Made>, cxx::Exception>) -> Tensor {
    made.unwrap_or_else(|error| panic!("{error}"))
        .get()
        .to_tensor()
}
