//! The project's chores, behind `cargo xtask`. The end-to-end tests borrow some of them.

#![forbid(unsafe_code)]

pub mod bench;
pub mod built;
pub mod command;
pub mod compat;
pub mod cuda_bundle;
pub mod demo;
pub mod lint;
pub mod scratch;
pub mod setup;
pub mod test;
mod venv;
