//! Tiles on Llama-3-8B's shape.

use tch_checkpoint::{Config, Offload, Peak, Policy, last_step};
use tch_checkpoint_dry_bench::{Figures, Llama, Tiles, Tuning};
use tch_checkpoint_dry_cuda::set_capacity;

use crate::llama::llama;
use crate::support::{GIB, GPU, on_dry_cuda};

#[test]
fn a_tiled_head_takes_no_more_products_and_a_fraction_of_the_peak() {
    on_dry_cuda(|| {
        let llama = llama(8192);
        let whole = Figures::of_training(GPU, || llama.loss());
        // The first is the peak of PyTorch's chunked loss, 4.03 GiB.
        for (tiles, most) in [
            (Tiles::Head, 4_329_637_888),
            (Tiles::SummedHead, 11 * GIB / 2),
        ] {
            let tiled = Figures::of_training(GPU, || llama.tiled_loss(tiles));
            let (peak, products) = (tiled.peak, tiled.log.operations.products);
            println!("{tiles:?}: {peak} bytes, {products} operations");
            assert!(peak <= most);
            assert_eq!(products, whole.log.operations.products);
            assert_eq!(tiled.log.waits, whole.log.waits);
        }
    });
}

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
