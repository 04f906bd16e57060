//! One forward as plain data, and what can be worked out from that alone.
//!
//! Nothing here touches a tensor, so each file is tested with made-up graphs.

pub(crate) mod coverage;
mod dataflow;
mod ids;
pub(crate) mod placement;
pub(crate) mod schedule;
mod spans;

pub(crate) use self::dataflow::{Fate, Graph, Unneeded};
pub(crate) use self::ids::{OpId, SavedId, SpanId, ValueId, Values};
pub(crate) use self::spans::{SpanKind, Spans};
