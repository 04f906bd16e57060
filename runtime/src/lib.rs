//! Activation checkpointing for `tch`.
