//! How the sites in a type's methods learn of the attribute on the type.

use super::place::Options;

/// The default that a struct attribute's inherent constant of the same name shadows.
pub trait WithoutAttribute {
    /// No options.
    const CHECKPOINT_ATTRIBUTE: Options = &[];
}

impl<T: ?Sized> WithoutAttribute for T {}

/// Stops the build if a struct attribute has an option that the reentrant scheme cannot follow.
pub const fn check_reentrant(mut options: Options) {
    while let [(name, _), rest @ ..] = options {
        assert!(
            matches!(name.as_bytes(), b"every" | b"first" | b"tile"),
            "`keep`, `group`, `budget`, `peak`, `offload` and `distribute_saved_activations` on the \
             struct conflict with `impl = \"reentrant\"`; remove one of them"
        );
        options = rest;
    }
}
