//! The product as its users meet it: whole models, the examples, and code that others wrote.
//!
//! A test that runs Python has `pytorch` in its name, so that it can be left out where libtorch
//! comes without Python.

mod activation_peak;
mod attribute;
mod benchmark;
mod comparison;
mod efficientnet;
mod encoder;
mod finetune;
mod long_text;
mod losses;
mod operator_sweep;
mod operator_tables;
mod reentrant;
mod rounds;
mod rules;
mod shapes;
mod support;
mod tch_examples;
mod tensor_parallel;
mod tile_modules;
mod whole_models;
