//! Cuts a forward into segments, and says what to evict when memory runs short.
//!
//! A step cannot know its peak in advance, so it keeps what could save time, in an order. The cuts
//! bound what one replay makes, and the order decides how much is replayed.

mod order;
mod ranking;
mod window;

pub(crate) use self::ranking::{Class, Ranking};
pub(crate) use self::window::{Segment, Window};

#[cfg(test)]
mod tests;
