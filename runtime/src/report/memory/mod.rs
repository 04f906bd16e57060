//! Measures the memory that tensors take.

#[cfg(feature = "svg")]
mod chart;
mod meter;

#[cfg(feature = "svg")]
pub use self::chart::chart;
pub use self::meter::Meter;
