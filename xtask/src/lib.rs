//! The project's chores, behind `cargo xtask`. The end-to-end tests borrow the public modules.

#![forbid(unsafe_code)]

mod acceptance;
pub mod bench;
mod bridge;
pub mod built;
mod cli;
pub mod command;
mod compat;
mod cuda_bundle;
pub mod demo;
pub mod dry;
mod floors;
mod install_check;
mod lint;
mod lock_check;
mod outside;
mod pinned;
mod ranks;
mod release;
pub mod scratch;
pub mod setup;
mod source;
mod test;
mod venv;
mod wheel;

pub use cli::main;
