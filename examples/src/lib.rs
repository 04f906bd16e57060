//! Models in plain tch, and the measurements that the examples, tests and benchmark take of them.

#![forbid(unsafe_code)]

pub mod bert;
pub mod demo;
pub mod language_model;
pub mod side_by_side;
pub mod step;
pub mod synthetic;
pub mod transformer;
pub mod whole;
