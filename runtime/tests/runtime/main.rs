//! The runtime's tests, in one binary because each one links libtorch.

mod advice;
mod aliasing;
mod budget;

mod cases;
mod config;
mod cpu_pool;
mod edges;
mod errors;
mod every_step;
mod growth;
mod heap;
mod holding;
mod late_writes;
mod lifetime;
mod loss;
mod nesting;
mod offload;
mod outliving;
mod peak;
mod policies;
mod programs;
mod ranks;
mod raw_writes;
mod reentrant;
mod releases;
mod report;
mod stack;
mod steps;
mod support;
mod tiles;
mod unmet_budget;
