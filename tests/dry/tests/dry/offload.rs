//! Offload to the host: what it pins, and what the modelled clock says of its copies.

use tch_checkpoint::{Config, Offload, Policy};
use tch_checkpoint_dry_bench::{Figures, Llama};

use crate::llama::llama;
use crate::support::{GPU, on_dry_cuda};

fn to_host() -> Policy {
    Policy::new().offload(Offload::Host)
}

fn offloaded(llama: &Llama) -> Figures {
    let config = Config::new(to_host());
    Figures::of_training(GPU, || config.scope(|| llama.loss()).unwrap())
}

#[test]
fn copies_are_hidden_behind_a_llamas_compute() {
    on_dry_cuda(|| {
        let log = offloaded(&llama(8192)).log;
        let copying = (log.to_host + log.to_device) as f64 / 50e9;
        let idle = log.modelled_seconds - log.modelled_kernel_seconds;
        assert!(log.to_host > 0 && log.to_host == log.to_device);
        assert!(idle < 0.05 * copying, "idle for {idle} s of {copying}");
    });
}
