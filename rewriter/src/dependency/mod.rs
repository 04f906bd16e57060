//! What a package needs beside its rewritten sources: the runtime, and one tch for both.

mod add;
mod alias;
mod features;
mod lines;
mod origin;
mod remove;
mod tch;
mod upgrade;

pub(crate) use add::add;
pub(crate) use origin::{CRATE, RUNTIME};
pub(crate) use remove::remove;
pub(crate) use upgrade::Need;
