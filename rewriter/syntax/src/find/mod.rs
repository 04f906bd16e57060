//! The site finder.
//!
//! It reads one function at a time and nothing around it, because that is all an attribute sees.

mod builders;
mod candidates;
mod fact;
mod findings;
mod flow;
mod function;
mod header;
mod infer;
mod loops;
mod losses;
mod marks;
mod regions;
mod rounds;
mod scopes;
mod state;
mod tiles;
mod verdict;
mod walk;

#[cfg(feature = "source")]
pub(crate) use findings::Mark;
pub(crate) use findings::{
    Counting, Findings, Fold, Form, LoopSite, Position, Region, Site, Taken,
};
#[cfg(feature = "source")]
pub(crate) use function::results;
pub(crate) use function::{Function, Request, no_forward_code, survey};
#[cfg(feature = "source")]
pub(crate) use marks::value_of;
#[cfg(feature = "source")]
pub use verdict::{Kind, Prospect, Reason};
