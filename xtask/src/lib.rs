//! The project's chores, behind `cargo xtask`. The end-to-end tests borrow some of them.

#![forbid(unsafe_code)]

pub mod command;
pub mod lint;
pub mod setup;
pub mod test;
mod venv;
