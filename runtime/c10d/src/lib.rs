//! libtorch's process groups, for the `c10d` feature of `tch-checkpoint`.
//!
//! Like the bridge, this crate only translates. It is not an API for users: it changes with
//! `tch-checkpoint`.

mod ffi;

use std::net::{IpAddr, SocketAddr, TcpListener};
use std::os::fd::IntoRawFd;
use std::time::Duration;

use cxx::UniquePtr;
use tch::{TchError, Tensor};
use tch_checkpoint_bridge::{Contained, RawTensor, Result};

/// Where the ranks find each other, and this one's place among them.
#[derive(Debug)]
pub struct Meeting {
    /// The address of the store.
    pub store: SocketAddr,
    /// Keeps this group's keys apart from others in the store.
    pub prefix: String,
    /// This rank's number.
    pub rank: u16,
    /// How many ranks there are.
    pub size: u16,
    /// How long to wait for the others, now and in each collective.
    pub timeout: Duration,
}

impl Meeting {
    /// Serves the store until the process ends. `listener` must be bound to its address.
    pub fn serve_store(&self, listener: TcpListener) -> Result<()> {
        Ok(self.lend(|meeting| ffi::serve_store(meeting, listener.into_raw_fd()))?)
    }

    fn lend<T>(&self, body: impl FnOnce(&ffi::Meeting<'_>) -> T) -> T {
        body(&ffi::Meeting {
            host: &self.store.ip().to_string(),
            port: self.store.port(),
            prefix: &self.prefix,
            rank: self.rank.into(),
            size: self.size.into(),
            timeout_milliseconds: self.timeout.as_millis().try_into().unwrap_or(i32::MAX),
        })
    }
}

/// What carries the collectives.
#[derive(Debug)]
pub enum Transport {
    /// Gloo, listening on this address.
    GlooOnAddress(IpAddr),
    /// Gloo, listening on the network interface of this name.
    GlooOnInterface(String),
    /// NCCL.
    #[cfg(feature = "nccl")]
    Nccl,
}

/// One rank's end of a group. Each call returns once its result is ordered on the current stream.
pub struct Backend(UniquePtr<ffi::Backend>);

impl Backend {
    /// Joins the other ranks.
    pub fn connect(meeting: &Meeting, transport: &Transport) -> Result<Self> {
        Ok(Self(meeting.lend(|meeting| match transport {
            Transport::GlooOnAddress(address) => {
                ffi::gloo_on_address(meeting, &address.to_string())
            }
            Transport::GlooOnInterface(name) => ffi::gloo_on_interface(meeting, name),
            #[cfg(feature = "nccl")]
            Transport::Nccl => ffi::nccl(meeting),
        })?))
    }

    /// Replaces a tensor's elements with their sums over the ranks.
    pub fn all_reduce(&mut self, tensor: &Tensor) -> Result<()> {
        Ok(self.0.pin_mut().all_reduce(RawTensor::of(tensor))?)
    }

    /// Fills `whole` with every rank's `shard`.
    pub fn all_gather(&mut self, whole: &Tensor, shard: &Tensor) -> Result<()> {
        Ok((self.0.pin_mut()).all_gather(RawTensor::of(whole), RawTensor::of(shard))?)
    }
}

/// Has backward pass a tensor's gradient through `hook`.
pub fn add_hook(
    tensor: &Tensor,
    hook: impl Fn(&Tensor) -> std::result::Result<Tensor, TchError> + Send + Sync + 'static,
) -> Result<()> {
    let hook = Box::new(ffi::BoxedHook(Contained::new(Box::new(hook))));
    Ok(ffi::add_hook(RawTensor::of(tensor), hook)?)
}
