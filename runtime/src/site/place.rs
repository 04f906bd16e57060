//! A wrapped place in the source, as generated code describes it.

use std::panic::Location;

/// Policy options as names and values.
pub type Options = &'static [(&'static str, &'static str)];

/// A wrapped place in the source.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    pub(super) location: &'static Location<'static>,
    pub(super) function: &'static str,
    pub(super) label: &'static str,
    pub(super) options: Options,
    pub(super) inherited: Options,
}

impl Site {
    /// `function` is the type name of an item inside the enclosing function, and `label` the name
    /// of the container or submodule, if there is one.
    #[track_caller]
    pub fn new(function: &'static str, label: &'static str, options: Options) -> Self {
        Self {
            location: Location::caller(),
            function,
            label,
            options,
            inherited: &[],
        }
    }

    /// Puts a struct attribute's options below the site's own.
    pub fn inheriting(self, inherited: Options) -> Self {
        Self { inherited, ..self }
    }
}
