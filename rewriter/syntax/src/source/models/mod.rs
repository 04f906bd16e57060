//! The choices that look across functions and files.
//!
//! The finder sees one function. What `--whole` wraps, which candidates can save memory, and where a
//! language model's head is, all depend on who calls whom. So each file leaves an outline of its
//! types and calls, and [`Models`] joins the outlines into a call graph.
//!
//! There are no types here, only names, so the graph has two kinds of edge. One is *known* where the
//! receiver's type can be read off a field, a parameter or a constructor. Otherwise it is *guessed*,
//! as for a `Box<dyn Module>`. A wrong edge costs only memory or a needless region, never a gradient.

mod body;
mod graph;
mod heads;
mod logits;
mod outline;
mod reader;
mod types;
mod whole;
mod words;
mod worth;

pub use graph::Models;
pub use heads::HeadEdit;
pub use outline::Outline;
pub use whole::{LeftOutside, WholePlan};
