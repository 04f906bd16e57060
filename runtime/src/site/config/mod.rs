//! Policies chosen at run time: defaults, and rules that match sites by name and type.

mod active;
#[cfg(feature = "clap")]
mod args;
#[cfg(feature = "toml")]
mod file;
mod rule;
mod settings;
mod unmatched;

pub(super) use self::active::{Stamp, apply, stamp, unmatched_rules};
#[cfg(feature = "clap")]
pub use self::args::CheckpointArgs;
pub use self::rule::Rule;
pub use self::settings::Config;
pub(super) use self::settings::check_policy;
