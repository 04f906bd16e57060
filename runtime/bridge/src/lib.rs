//! The libtorch internals that `tch-checkpoint` needs and `tch` does not expose.
