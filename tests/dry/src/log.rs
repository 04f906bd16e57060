//! What the devices were asked to do. The library writes these, and programs read them.

use serde::{Deserialize, Serialize};

/// How many GPUs there are.
pub const DEVICES: usize = 2;

/// What has happened since the log was last taken. Sizes are in bytes.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Log {
    /// How many kernels were launched. A call of cuBLAS or cuDNN counts as one.
    pub launches: usize,
    /// The kernels themselves, once [`trace`](crate::trace) has been called.
    pub kernels: Vec<Kernel>,
    /// Their floating-point operations.
    pub operations: Operations,
    /// Each call that makes a thread wait for a device, by name.
    pub waits: Vec<String>,
    /// What was copied to the host.
    pub to_host: usize,
    /// What was copied from the host.
    pub to_device: usize,
    /// The most that was still on its way to the host when a later kernel began.
    pub peak_in_flight: usize,
    /// The host's pinned memory now. libtorch caches it, so it seldom falls.
    pub pinned: usize,
    /// What libtorch's allocator has taken from each device now.
    pub reserved: [usize; DEVICES],
    /// Whether each device has a context, which on a GPU takes hundreds of megabytes.
    pub has_context: [bool; DEVICES],
    /// How far the modelled clock has moved, once all queued work is done.
    pub modelled_seconds: f64,
    /// The part of that in which kernels ran, summed over the devices.
    pub modelled_kernel_seconds: f64,
}

/// Floating-point operations, two for each multiplication and addition.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub struct Operations {
    /// Of matrix products, those in recurrent layers included.
    pub products: u64,
    /// Of fused attention: two products in forward and five in backward, halved if it is causal.
    pub attention: u64,
    /// Of cuDNN's convolutions.
    pub convolutions: u64,
}

impl Operations {
    /// All of them.
    pub fn total(self) -> u64 {
        self.products + self.attention + self.convolutions
    }
}

/// One launch.
#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Kernel {
    /// Its mangled name, or what cuBLAS or cuDNN was asked for.
    pub name: String,
    /// Where it was queued.
    pub stream: Stream,
    /// Its grid of blocks, which is empty for cuBLAS and cuDNN.
    pub grid: [u32; 3],
    /// Its floating-point operations, if they are of a kind that is counted.
    pub operations: u64,
    /// Its offset among the random numbers of the traced seed, if it was given that seed. For
    /// cuDNN's recurrent layers, how often their own dropout state had been drawn from.
    pub offset: Option<u64>,
}

/// A queue of one device.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Stream {
    /// The device's index.
    pub device: usize,
    /// 0 for the device's default stream.
    pub id: usize,
}
