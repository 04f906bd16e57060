//! Sites, configuration, the reentrant scheme and the report: all that users and generated code call.

mod advice;
#[cfg(feature = "c10d")]
pub(crate) mod c10d;
pub(crate) mod config;
pub(crate) mod cuda;
pub(crate) mod foreign;
pub(crate) mod inherit;
pub(crate) mod loss;
#[cfg(feature = "meter")]
pub mod memory;
pub(crate) mod ranks;
pub(crate) mod reentrant;
mod refusal;
pub(crate) mod report;
pub(crate) mod sequential;
pub(crate) mod site;
pub(crate) mod step;
pub(crate) mod survey;
pub(crate) mod tiled_call;
pub(crate) mod tiles;
