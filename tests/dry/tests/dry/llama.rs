//! A step of Llama-3-8B's shape on 8,192 tokens.

use tch::{Kind, Tensor};
use tch_checkpoint::__private::without_routine_checks;
use tch_checkpoint::{Budget, Config, Policy, checkpoint};
use tch_checkpoint_bench::Figures;
use tch_checkpoint_bench::llama::{Llama, Tuning};
use tch_checkpoint_cuda_check::switches::Attention;
use tch_checkpoint_dry_cuda::set_capacity;

use crate::checksum::remove_checksums;
use crate::support::{GIB, GPU, on_dry_cuda};

/// The model with flash attention, on a device that holds whatever it asks for.
pub(crate) fn llama(tokens: i64) -> Llama {
    set_capacity(4096 * GIB);
    Attention::Flash.choose();
    Llama::new(GPU, Tuning::Full, tokens)
}

/// Checks the peak in GiB and the products in TFLOP, to a tenth.
#[track_caller]
fn check(most_peak: f64, most_products: f64, loss: impl Fn() -> Tensor) -> Figures {
    let figures = Figures::of_training(GPU, loss);
    let (log, peak) = (&figures.log, figures.peak as f64 / GIB as f64);
    let products = log.operations.products as f64 / 1e12;
    println!(
        "{peak:.2} GiB, {products:.1} TFLOP, {} launches",
        log.launches
    );
    assert!(peak < most_peak + 0.05 && products < most_products + 0.05);
    figures
}

#[test]
fn every_layer_takes_a_quarter_of_the_plain_peak() {
    on_dry_cuda(|| {
        let llama = llama(8192);
        let plain = check(61.0, 368.9, || {
            Config::off().scope(|| llama.loss()).unwrap()
        });
        let mut every_layer = check(14.0, 452.4, || llama.loss());
        assert!(4 * every_layer.peak < plain.peak);
        // One value of each layer, in forward and in replay.
        assert_eq!(remove_checksums(&mut every_layer.log), 2 * 32);
        assert!(every_layer.log.launches <= 4854);
        assert_eq!(every_layer.log.waits, ["cudaDeviceSynchronize"]);
    });
}

#[test]
fn the_checks_add_at_most_a_hundredth_of_the_modelled_time_and_no_wait() {
    on_dry_cuda(|| {
        let llama = llama(8192);
        let checked = Figures::of_training(GPU, || llama.loss()).log;
        let mut unchecked = without_routine_checks(|| Figures::of_step(GPU, || llama.loss())).log;
        assert_eq!(remove_checksums(&mut unchecked), 0);
        let share = checked.modelled_seconds / unchecked.modelled_seconds - 1.0;
        println!("the checks add {:.2}%", 100.0 * share);
        assert!(0.0 < share && share <= 0.01);
        assert_eq!(checked.waits, unchecked.waits);
    });
}

#[test]
fn the_loss_head_is_most_of_that_peak_unless_it_is_tiled() {
    on_dry_cuda(|| {
        let llama = llama(8192);
        let hidden = || llama.layers(llama.embed());
        check(4.0, 426.6, || hidden().sum(Kind::Float));
        check(14.1, 461.0, || {
            let hidden = hidden();
            checkpoint(|| llama.head_loss(&hidden, &llama.ids))
        });
        check(6.1, 461.0, || {
            let tiles = hidden()
                .split(2048, 1)
                .into_iter()
                .zip(llama.ids.split(2048, 1));
            tiles
                .map(|(hidden, ids)| checkpoint(|| llama.head_loss(&hidden, &ids)))
                .sum()
        });
    });
}

#[test]
fn one_region_around_all_layers_gets_cuts() {
    on_dry_cuda(|| {
        let llama = llama(8192);
        check(8.6, 423.0, || {
            let (input, blocks) = (llama.embed(), llama.blocks.iter());
            checkpoint(|| blocks.fold(input, |hidden, block| block.forward(&hidden)))
                .sum(Kind::Float)
        });
    });
}

#[test]
fn a_budget_buys_back_operations() {
    on_dry_cuda(|| {
        let (llama, budget) = (llama(8192), Budget::Bytes(10 << 30));
        let config = Config::new(Policy::new().budget(budget));
        check(22.0, 430.4, || config.scope(|| llama.loss()).unwrap());
    });
}
