//! The runtime in libtorch's real CUDA code. No kernel runs, so no test here looks at a value.

mod checksum;
mod counts;
mod full_card;
mod gan;
mod host_memory;
mod llama;
mod loss;
mod offload;
mod operators;
mod out_of_memory;
mod peak;
mod pinning;
mod plain_runs;
mod programs;
mod random_runs;
mod ranks;
mod replay;
mod runs;
mod shortage;
mod stack;
mod start;
mod stream;
mod support;
mod tiles;
mod whole_runs;
