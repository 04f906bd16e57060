//! The command as its users run it.

mod advice;
mod candidates;
mod checking;
mod forks;
mod layout;
mod lock;
mod manifest;
mod modes;
mod project;
mod published;
mod registry;
mod released;
mod safety;
mod selection;
mod whole;
