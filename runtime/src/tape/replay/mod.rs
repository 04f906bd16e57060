//! Gets a tape's saved tensors back during backward.
//!
//! The [schedule](crate::graph::schedule) says what to run and what to free. A value that it needs
//! comes from the first of these places that has it:
//!
//! 1. The [`ready`] values, which this backward has made or fetched and still has a use for.
//! 2. Its copy off the device, if a cache has moved it.
//! 3. Its own storage, if that is alive and unchanged. That is how a kept value comes back.
//! 4. A cache, if an earlier replay in this backward has put it there.
//! 5. Its [source](super::Source), which for most values means that [`run`] calls its producer.

mod ready;
mod replayer;
mod run;

pub(crate) use self::replayer::{Replayer, SavedAt, Unpacking};
