//! What each of libtorch's operators writes, draws and costs. Nothing here touches a tensor.
//!
//! An operator's schema says most of it. `tables` lists what the schemas leave out or get wrong.

mod cost;
mod effects;
mod names;
mod operator;
pub(crate) mod precision;
mod tables;
mod workspace;

pub(crate) use self::effects::{Access, Draws, Expense, Flow, Indexing, Repeats, Role};
pub(crate) use self::names::check_operator_names;
pub(crate) use self::operator::Operator;
