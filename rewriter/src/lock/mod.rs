//! `Cargo.lock`: what it holds, and how the runtime is fitted into it.

mod file;
mod fit;

pub(crate) use file::{LOCK_FILE, LockFile, Locked, locked_in};
pub(crate) use fit::{Move, Resolver};
