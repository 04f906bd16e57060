//! Llama-3-8B's shape under `peak = "auto"`, at a length that fills a card.

use tch_checkpoint::{Config, Offload, Peak, Policy};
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
