//! Reads an allocator's own figures.

use tch::TchError;
use tch_checkpoint_bridge::{Device, Usage};

/// Reads the bytes that tensors take on one device, above what they took at the start.
///
/// The figures are the whole process's, and starting a meter resets the peak of any other. On the
/// CPU, tensors allocated before the process's first meter are not seen.
///
/// ```
/// use tch::{Device, Kind, Tensor};
/// use tch_checkpoint::memory::Meter;
///
/// let meter = Meter::start(Device::Cpu);
/// drop(Tensor::zeros([1024], (Kind::Float, Device::Cpu)));
/// assert_eq!((meter.held(), meter.peak()), (0, 4096));
/// ```
#[derive(Debug)]
pub struct Meter {
    pub(super) device: Device,
    start: usize,
}

impl Meter {
    /// Starts measuring.
    ///
    /// # Panics
    ///
    /// Where [`Meter::f_start`] returns an error, which is never on the CPU.
    pub fn start(device: tch::Device) -> Self {
        Self::f_start(device).unwrap_or_else(|error| panic!("{error}"))
    }

    /// Starts measuring, unless the device is missing or its allocator keeps no figures.
    pub fn f_start(device: tch::Device) -> Result<Self, TchError> {
        let device = Device::from(device);
        let usage = device.reset_peak().and_then(|()| device.usage());
        let start = usage.map_err(|error| TchError::Torch(error.0))?.current;
        Ok(Self { device, start })
    }

    /// The bytes in use now.
    pub fn held(&self) -> usize {
        self.usage().current.saturating_sub(self.start)
    }

    /// The most bytes that were in use at once.
    pub fn peak(&self) -> usize {
        self.usage().peak.saturating_sub(self.start)
    }

    fn usage(&self) -> Usage {
        // The allocator answered this at the start, so it does not fail now.
        self.device.usage().unwrap_or_default()
    }
}
