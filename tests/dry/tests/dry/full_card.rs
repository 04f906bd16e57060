//! Llama-3-8B's shape under `peak = "auto"`, at lengths that fill a card.

use tch_checkpoint::{Config, Offload, Peak, Policy, last_step};
use tch_checkpoint_bench::Figures;
use tch_checkpoint_bench::llama::{Llama, Tiles, Tuning};
use tch_checkpoint_dry_cuda::set_capacity;

use crate::llama::llama;
use crate::support::{GIB, GPU, on_dry_cuda};

/// At this length, eviction leaves holes that are too small for attention's result.
#[test]
fn a_card_that_auto_has_filled_has_room_for_each_kernel() {
    on_dry_cuda(|| {
        drop(llama(8));
        let llama = Llama::new(GPU, Tuning::Lora, 20_480);
        set_capacity(80 * GIB);
        let config = Config::new(Policy::new().peak(Peak::Auto).offload(Offload::Host));
        let loss = || config.scope(|| llama.tiled_loss(Tiles::SummedHeadAndMlp));
        assert!(Figures::of_training(GPU, || loss().unwrap()).peak > 50 * GIB);
    });
}

#[test]
fn four_hundred_thousand_tokens_fit_one_card() {
    on_dry_cuda(|| {
        let llama = llama(409_600);
        set_capacity(80 * GIB);
        let config = Config::new(Policy::new().peak(Peak::Auto).offload(Offload::Host));
        for _ in 0..2 {
            let loss = || config.scope(|| llama.tiled_loss(Tiles::SummedHeadAndMlp));
            let Figures { peak, log, .. } = Figures::of_step(GPU, || loss().unwrap());
            let waiting = 1.0 - log.modelled_kernel_seconds / log.modelled_seconds;
            println!(
                "{peak} bytes, {} pinned, {waiting:.4} of {:.0} s waiting\n{}",
                log.pinned,
                log.modelled_seconds,
                last_step()
            );
            assert_eq!(last_step().warnings, [""; 0]);
            assert!(log.to_device <= 3 * log.to_host);
            assert!(log.pinned <= 130 * GIB && waiting < 0.02);
        }
    });
}
