//! The classical scheme: forward keeps no graph, and the layer's Rust code runs again in backward.

mod rerun;
mod undo;

pub use self::rerun::is_recomputing;
pub(crate) use self::undo::UndoLog;
