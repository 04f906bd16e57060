//! The errors that only the reentrant scheme has.

use std::borrow::Cow;

use crate::base::error::Error;

pub(super) const NEEDS_PLAIN_BACKWARD: Error = Error::Other(Cow::Borrowed(
    "a reentrant layer supports only plain `backward`, not `run_backward` or a graph of gradients; \
     use `impl = \"non_reentrant\"`",
));

pub(super) const NOT_AN_OUTPUT: Error = Error::Other(Cow::Borrowed(
    "backward reached a tensor that was made inside a reentrant layer and is not among its outputs; \
     return that tensor, detach it, or use `impl = \"non_reentrant\"`",
));

pub(super) const RERUN_DIFFERS: Error = Error::Other(Cow::Borrowed(
    "running the layer again gave other outputs than forward, so it or its state changed in between; \
     keep it as it is until after backward, or use `impl = \"non_reentrant\"`",
));

pub(super) const RERUN_CALLS_DIFFER: Error = Error::Other(Cow::Borrowed(
    "running the layer again called other operators than forward, or passed them other numbers, so \
     its Rust state changed in between; keep it as it is until after backward, or use \
     `impl = \"non_reentrant\"`",
));
