//! Cross-entropies in chunks, with CUDA's kernels.

use std::collections::BTreeSet;

use tch::{Kind, Reduction, Tensor};
use tch_checkpoint::{Config, cross_entropy};
use tch_checkpoint_bench::Figures;
use tch_checkpoint_cuda_check::switches::Autocast;

use crate::checksum::remove_checksums;
use crate::llama::llama;
use crate::support::{GIB, GPU, leaf, on_dry_cuda};

#[test]
fn llamas_plain_loss_peaks_at_seven_and_a_half_gibibytes_or_less() {
    on_dry_cuda(|| {
        let llama = llama(8192);
        let (hidden, labels) = (|| llama.layers(llama.embed()), llama.ids.view(-1));
        let layers_alone = Figures::of_training(GPU, || llama.loss());
        let cast_in_the_loss = Figures::of_training(GPU, || {
            let logits = llama.narrow_logits(&hidden());
            cross_entropy!(
                logits
                    .to_kind(Kind::Float)
                    .cross_entropy_for_logits(&labels)
            )
        });
        let cast_in_a_helper = Figures::of_training(GPU, || {
            cross_entropy!(llama.logits(&hidden()).cross_entropy_for_logits(&labels))
        });
        for figures in [&layers_alone, &cast_in_the_loss, &cast_in_a_helper] {
            let (peak, log) = (figures.peak as f64 / GIB as f64, &figures.log);
            println!("{peak:.2} GiB, {:.4} s", log.modelled_seconds);
            assert_eq!(log.operations, layers_alone.log.operations);
            assert_eq!(log.waits, layers_alone.log.waits);
        }
        assert!(cast_in_the_loss.peak <= 15 * GIB / 2);
        assert!(cast_in_a_helper.peak <= 11 * GIB);
    });
}

/// The kernels whose order of additions decides a row's bits. A sum comes with the number of blocks
/// that share one of its rows. The one row that tries the arguments has no part in the result.
fn adding_kernels(figures: &Figures) -> BTreeSet<(String, u32)> {
    let mut kernels = BTreeSet::new();
    for kernel in &figures.log.kernels {
        let is_a_sum_of_rows = kernel.name.contains("sum_functor") && kernel.grid[0] > 1;
        if is_a_sum_of_rows || kernel.name.contains("SoftMax") {
            kernels.insert((kernel.name.clone(), kernel.grid[1]));
        }
    }
    kernels
}

#[test]
fn each_chunk_runs_the_plain_calls_kernels() {
    on_dry_cuda(|| {
        const ROWS: i64 = 4200;
        let labels = Tensor::zeros([ROWS], (Kind::Int64, GPU));
        let cases = [
            (5_001, Kind::BFloat16, None),
            (50_257, Kind::Half, Some(Autocast::Half)),
            (151_936, Kind::Float, None),
        ];
        for (classes, kind, autocast) in cases {
            let logits = leaf(&[ROWS, classes], kind);
            let call = || {
                let sum = Reduction::Sum;
                cross_entropy!(logits.cross_entropy_loss::<Tensor>(&labels, None, sum, -100, 0.1))
            };
            let loss = || match autocast {
                Some(autocast) => autocast.scope(GPU, call),
                None => call(),
            };
            let plain = Figures::of_training(GPU, || Config::off().scope(loss).unwrap());
            let mut chunked = Figures::of_training(GPU, loss);
            remove_checksums(&mut chunked.log);
            assert!(chunked.peak < plain.peak);
            let expected = adding_kernels(&plain);
            assert_eq!(expected.len(), 3, "a softmax, its backward and a sum");
            assert_eq!(adding_kernels(&chunked), expected, "{classes} classes");
        }
    });
}
