//! Devices, their streams and their default generators.

use cxx::UniquePtr;

use crate::{Device, Result, Stream, ffi};

impl Device {
    /// The host.
    pub const CPU: Self = Self { kind: 0, index: -1 };

    /// Whether it is the host.
    pub fn is_cpu(self) -> bool {
        self.kind == Self::CPU.kind
    }

    /// Whether it is sure to compute in fp64, as the CPU and CUDA do.
    pub fn has_fp64(self) -> bool {
        self.is_cpu() || self.is_cuda()
    }

    /// Whether it is one of CUDA's.
    pub fn is_cuda(self) -> bool {
        self.kind == Self::from(tch::Device::Cuda(0)).kind
    }

    /// Whether it is Apple's GPU, whose backend has no pool of streams.
    pub fn is_mps(self) -> bool {
        self.kind == Self::from(tch::Device::Mps).kind
    }

    /// The stream on which this thread queues work for the device. The CPU has none.
    pub fn current_stream(self) -> Result<Option<Stream>> {
        let stream = (!self.is_cpu()).then(|| ffi::current_stream(self));
        Ok(stream.transpose()?)
    }

    /// A stream from the backend's pool, on which work runs beside the computation.
    pub fn spare_stream(self) -> Result<Stream> {
        Ok(ffi::spare_stream(self)?)
    }

    /// Whether nothing has been drawn from its default generator since it was seeded.
    pub fn is_freshly_seeded(self) -> Result<bool> {
        Ok(ffi::is_freshly_seeded(self)?)
    }

    /// The state of its default generator.
    pub fn random_state(self) -> Result<RandomState> {
        let bytes = ffi::random_state(self)?;
        Ok(RandomState {
            device: self,
            bytes,
        })
    }
}

impl From<tch::Device> for Device {
    fn from(device: tch::Device) -> Self {
        let (kind, index) = match device {
            tch::Device::Cpu => return Self::CPU,
            tch::Device::Cuda(index) => (1, i8::try_from(index).unwrap_or(i8::MAX)),
            tch::Device::Vulkan => (10, 0),
            tch::Device::Mps => (13, 0),
        };
        Self { kind, index }
    }
}

impl Stream {
    /// Runs `body` with this as its device's current stream.
    pub fn scope<T>(self, body: impl FnOnce() -> T) -> Result<T> {
        struct Restore(Stream);
        impl Drop for Restore {
            fn drop(&mut self) {
                // It was current a moment ago, so the backend accepts it.
                ffi::exchange_stream(self.0).ok();
            }
        }
        let _restore = Restore(ffi::exchange_stream(self)?);
        Ok(body())
    }

    /// Holds back later work on this stream until `other` has run what is queued on it now.
    pub fn wait_for(self, other: Self) -> Result<()> {
        other.record()?.hold_back(self)
    }

    /// Marks the end of what is queued on it now.
    pub fn record(self) -> Result<Event> {
        Ok(Event(ffi::record_event(self, false)?))
    }

    /// The seconds that the device takes for what `queue` gives this stream. It waits for them.
    pub fn time(self, queue: impl FnOnce() -> Result<()>) -> Result<f64> {
        let start = ffi::record_event(self, true)?;
        self.scope(queue)??;
        let end = ffi::record_event(self, true)?;
        ffi::synchronize_event(&end)?;
        Ok(ffi::milliseconds_between(&start, &end)? / 1e3)
    }
}

/// A point in a stream's work.
pub struct Event(UniquePtr<ffi::Event>);

// SAFETY: an event belongs to its device, and any thread may destroy it.
unsafe impl Send for ffi::Event {}
// SAFETY: it is recorded once, before it is shared, and backends let any thread wait for it.
unsafe impl Sync for ffi::Event {}

impl Event {
    /// Holds back later work on `stream` until the point is reached.
    pub fn hold_back(&self, stream: Stream) -> Result<()> {
        Ok(ffi::wait_for_event(stream, &self.0)?)
    }

    /// Whether the device has come this far. It does not wait.
    pub fn is_reached(&self) -> Result<bool> {
        Ok(ffi::is_reached(&self.0)?)
    }

    /// Blocks this thread until the point is reached.
    pub fn synchronize(&self) -> Result<()> {
        Ok(ffi::synchronize_event(&self.0)?)
    }
}

/// The state that a device's default generator had at some time.
#[derive(Clone, PartialEq, Eq)]
pub struct RandomState {
    device: Device,
    bytes: Vec<u8>,
}

impl RandomState {
    /// The device whose generator it came from.
    pub fn device(&self) -> Device {
        self.device
    }

    /// Puts that generator back into this state.
    pub fn restore(&self) -> Result<()> {
        Ok(ffi::set_random_state(self.device, &self.bytes)?)
    }
}

/// Whether cuDNN picks each convolution's algorithm by timing, which each thread does for itself.
pub fn benchmarks_convolutions() -> bool {
    ffi::benchmarks_convolutions()
}

/// Loads a shared library from libtorch's folder, and says whether there is one of that name.
pub fn load_library_beside_libtorch(name: &str) -> Result<bool> {
    Ok(ffi::load_library_beside_libtorch(name)?)
}
