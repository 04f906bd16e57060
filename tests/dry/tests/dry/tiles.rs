//! Tiles on Llama-3-8B's shape.

use tch_checkpoint_bench::Figures;
use tch_checkpoint_bench::llama::Tiles;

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
