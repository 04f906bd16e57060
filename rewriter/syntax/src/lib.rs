//! The front end of `tch-checkpoint`, shared by the attribute and the rewriter so that they cannot
//! disagree.
//!
//! The finder reads one function at a time and names its sites. Each site has one shape, a list of
//! insertions, which the attribute makes in the syntax tree and the rewriter makes in the text.
//!
//! Only the `snapshot` module, behind the feature of that name, is meant for use outside
//! `tch-checkpoint`. The hidden modules serve its other crates, and may change in any release.

#![forbid(unsafe_code)]
// The finder also tells what only the rewriter reports.
#![cfg_attr(not(feature = "source"), allow(dead_code, unreachable_pub))]

mod ast;
#[doc(hidden)]
pub mod attribute;
mod call;
#[doc(hidden)]
pub mod chain;
mod entry;
mod find;
#[doc(hidden)]
pub mod inherit;
#[doc(hidden)]
pub mod invocation;
#[doc(hidden)]
pub mod layer;
#[doc(hidden)]
pub mod loss;
#[doc(hidden)]
pub mod names;
#[doc(hidden)]
pub mod options;
mod shape;
#[cfg(feature = "snapshot")]
pub mod snapshot;
#[cfg(feature = "source")]
#[doc(hidden)]
pub mod source;
mod splice;
mod vocabulary;
