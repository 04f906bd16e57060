//! What the examples share: layers in plain tch, made-up data, and ways to measure a step.

#![forbid(unsafe_code)]

pub mod bert;
pub mod demo;
pub mod side_by_side;
pub mod step;
pub mod synthetic;
pub mod transformer;
