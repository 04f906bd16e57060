//! `distribute_saved_activations`, on ranks that are threads and on ranks that are processes.

mod faults;
#[cfg(feature = "c10d")]
mod gloo;
mod model;
mod order;
#[cfg(feature = "c10d")]
mod processes;
mod shares;
mod threads;
