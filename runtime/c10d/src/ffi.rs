//! The declarations that Rust and C++ share. A function that may throw returns a `Result`.

use std::pin::Pin;

use tch::{TchError, Tensor};
use tch_checkpoint_bridge::{self as bridge, Contained, RawTensor};

pub(crate) use self::shared::*;

// The visibility of generated items is cxx's.
#[allow(unreachable_pub)]
#[cxx::bridge(namespace = "tch_checkpoint::ranks")]
mod shared {
    struct Meeting<'a> {
        host: &'a str,
        port: u16,
        prefix: &'a str,
        rank: i32,
        size: i32,
        timeout_milliseconds: i32,
    }

    unsafe extern "C++" {
        include!("tch-checkpoint-c10d/cpp/backend.h");

        #[namespace = "tch_checkpoint"]
        type RawTensor = tch_checkpoint_bridge::RawTensor;
        type Backend;

        fn serve_store(meeting: &Meeting, listener: i32) -> Result<()>;
        fn gloo_on_address(meeting: &Meeting, address: &str) -> Result<UniquePtr<Backend>>;
        fn gloo_on_interface(meeting: &Meeting, interface: &str) -> Result<UniquePtr<Backend>>;
        #[cfg(feature = "nccl")]
        fn nccl(meeting: &Meeting) -> Result<UniquePtr<Backend>>;
        fn all_reduce(self: Pin<&mut Backend>, tensor: &RawTensor) -> Result<()>;
        fn all_gather(self: Pin<&mut Backend>, whole: &RawTensor, shard: &RawTensor) -> Result<()>;

        fn add_hook(tensor: &RawTensor, hook: Box<BoxedHook>) -> Result<()>;
        fn assign(target: Pin<&mut RawTensor>, source: &RawTensor);
    }

    extern "Rust" {
        type BoxedHook;
        fn run_hook(hook: &BoxedHook, gradient: Pin<&mut RawTensor>) -> Result<()>;
    }
}

// SAFETY: c10d's backends belong to no thread; PyTorch calls them from autograd's.
unsafe impl Send for Backend {}

type Hook = dyn Fn(&Tensor) -> Result<Tensor, TchError> + Send + Sync;

pub(crate) struct BoxedHook(pub(crate) Contained<Hook>);

fn run_hook(hook: &BoxedHook, gradient: Pin<&mut RawTensor>) -> bridge::Result<()> {
    bridge::Error::catch(|| {
        let result = (*hook.0)(&gradient.to_tensor())?;
        assign(gradient, RawTensor::of(&result));
        Ok(())
    })
}
