//! Wrapped places in the source, the turns that layers take there, and their policies.
//!
//! Generated code makes a [`Site`] for each wrapped place, and asks it for a [`Turn`] for each layer.
//! The turn looks up its policy, and opens a region if the policy picks it.

pub(crate) mod adding;
pub(crate) mod config;
pub(crate) mod inherit;
mod loops;
pub(crate) mod macros;
mod place;
mod policy;
pub(crate) mod survey;
mod turn;

pub use self::loops::{Counter, Layers, each_round};
pub use self::place::{Options, Site};
pub use self::turn::Turn;
pub(crate) use self::turn::check_add_ons;
