//! The policy options of `tch-checkpoint`.
//!
//! Their names, values and conflicts are defined here once, so that the attribute, the rewriter's
//! flags, the builder and the configuration cannot disagree.

#![forbid(unsafe_code)]

mod error;
mod option;
mod policy;
mod values;

pub use error::{PolicyError, closest};
pub use option::PolicyOption;
pub use policy::Policy;
pub use values::{Budget, Group, Keep, Offload, Peak, lacks_unit, parse_size};
