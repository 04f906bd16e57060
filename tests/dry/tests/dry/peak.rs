//! `peak` on Llama-3-8B's shape, where allocations give no notice.

use tch::{Kind, Tensor};
use tch_checkpoint::{Config, Peak, Policy, checkpoint, last_step};
use tch_checkpoint_bench::Figures;
use tch_checkpoint_bench::llama::{Llama, Tiles, Tuning};
use tch_checkpoint_dry_cuda::{set_capacity, set_convolution_workspace};

use crate::llama::llama;
use crate::support::{GIB, GPU, leaf, on_dry_cuda};

fn gibibytes(count: usize) -> Peak {
    Peak::Bytes((count * GIB) as u64)
}

/// A step that must meet its bound. Returns its products in TFLOP too.
#[track_caller]
fn step(peak: Peak, loss: impl Fn() -> Tensor) -> (Figures, f64) {
    let config = Config::new(Policy::new().peak(peak));
    let figures = Figures::of_step(GPU, || config.scope(loss).unwrap());
    let (report, products) = (last_step(), figures.log.operations.products as f64 / 1e12);
    println!(
        "{:.2} GiB, {products:.1} TFLOP\n{report}",
        figures.peak as f64 / GIB as f64
    );
    assert_eq!(report.warnings, [""; 0]);
    if let Peak::Bytes(limit) = peak {
        assert!(figures.peak as u64 <= limit, "{} bytes", figures.peak);
    }
    (figures, products)
}

#[test]
fn a_bound_holds_from_the_first_step_and_buys_back_products() {
    on_dry_cuda(|| {
        let llama = llama(8192);
        // The first step also allocates 15 GiB of gradients.
        step(gibibytes(24), || llama.loss());
        let (later, products) = step(gibibytes(24), || llama.loss());
        assert!(products <= 430.0);
        assert_eq!(later.log.waits, ["cudaDeviceSynchronize"]);
    });
}

#[test]
fn auto_fits_a_card_that_the_plain_run_does_not() {
    on_dry_cuda(|| {
        let llama = llama(8192);
        set_capacity(80 * GIB);
        for _ in 0..5 {
            assert!(step(Peak::Auto, || llama.loss()).1 <= 376.0);
        }
        let plain = || Config::off().scope(|| llama.loss().backward());
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(plain)).is_err());
    });
}

#[test]
fn one_region_around_all_layers_with_adapters_fits_five_gibibytes() {
    on_dry_cuda(|| {
        drop(llama(8));
        let llama = Llama::new(GPU, Tuning::Lora, 8192);
        let embedded = llama.embed();
        for _ in 0..2 {
            step(gibibytes(5), || {
                let (input, blocks) = (embedded.shallow_clone(), llama.blocks.iter());
                checkpoint(|| blocks.fold(input, |hidden, block| block.forward(&hidden)))
                    .sum(Kind::Float)
            });
        }
    });
}

#[test]
fn a_loss_head_that_exceeds_the_bound_is_named() {
    on_dry_cuda(|| {
        let (llama, config) = (llama(8192), Config::new(Policy::new().peak(gibibytes(8))));
        let figures = Figures::of_training(GPU, || config.scope(|| llama.loss()).unwrap());
        let (report, peak) = (last_step(), last_step().peak.unwrap());
        println!("{report}");
        assert!(figures.peak < 14 * GIB && peak.bytes.abs_diff(figures.peak) < GIB / 8);
        assert!(peak.outside_bytes > 10 * GIB && peak.plain_bytes.abs_diff(61 * GIB) < 2 * GIB);
        assert!(matches!(&report.warnings[..], [one] if one.contains("cannot be met")));
    });
}

/// At the peaks of PyTorch's variants, as `cargo xtask bench --device dry` gives them.
#[test]
fn it_takes_less_modelled_time_than_keeping_products_or_every_second_layer() {
    on_dry_cuda(|| {
        let llama = llama(8192);
        let under =
            |config: Config| Figures::of_training(GPU, || config.scope(|| llama.loss()).unwrap());
        let plain = under(Config::off()).log.modelled_seconds;
        for rival in [
            Policy::new().keep(tch_checkpoint::Keep::Matmul),
            Policy::new().every(2),
        ] {
            let rival = under(Config::new(rival));
            let (ours, _) = step(Peak::Bytes(rival.peak as u64), || llama.loss());
            let [ours, theirs] = [&ours, &rival].map(|it| it.log.modelled_seconds - plain);
            println!(
                "{ours:.3} s against {theirs:.3} s, modelled, at {} bytes",
                rival.peak
            );
            assert!(ours < theirs);
        }
    });
}

#[test]
fn every_size_above_the_least_is_met() {
    on_dry_cuda(|| {
        let llama = llama(8192);
        Figures::of_step(GPU, || llama.loss());
        for count in [14, 15, 18, 21, 30] {
            step(gibibytes(count), || llama.loss());
        }
        for count in [4, 12, 18] {
            step(gibibytes(count), || llama.tiled_loss(Tiles::Head));
        }
    });
}

#[test]
fn a_workspace_that_no_table_has_is_reported_once_and_then_foreseen() {
    on_dry_cuda(|| {
        const LIMIT: usize = 2 * GIB;
        let (config, x) = (
            Config::new(Policy::new().peak(gibibytes(2))),
            leaf(&[32 << 20], Kind::Float),
        );
        // An earlier and higher peak hides all later ones from the allocator's figures.
        drop(Tensor::empty([8 << 30], (Kind::Uint8, GPU)));
        let forward = || {
            checkpoint(|| {
                (0..24)
                    .fold(x.sin(), |x, _| x.sin())
                    .sort(0, false)
                    .0
                    .sum(Kind::Float)
            })
        };
        x.sum(Kind::Float).backward();
        config.scope(forward).unwrap().backward();
        let warnings = last_step().warnings;
        assert!(
            matches!(&warnings[..], [one] if one.contains("workspace")),
            "{warnings:?}"
        );
        let later = Figures::of_step(GPU, || config.scope(forward).unwrap());
        assert!(later.peak <= LIMIT, "{}", later.peak);
        assert_eq!(last_step().warnings, [""; 0]);
    });
}

/// A workspace of under 1 MiB is a large share of this.
const SMALL_LIMIT: usize = 6 << 20;

/// The peak and the warnings of a step of small layers, under that limit.
fn small_step(layer: impl Fn(&Tensor) -> Tensor, input: &Tensor) -> (usize, Vec<String>) {
    let config = Config::new(Policy::new().peak(Peak::Bytes(SMALL_LIMIT as u64)));
    let forward = || {
        let layers = (0..48).fold(input.sin(), |x, _| checkpoint(|| layer(&x).sin().cos()));
        layers.sum(Kind::Float)
    };
    let figures = Figures::of_step(GPU, || config.scope(forward).unwrap());
    (figures.peak, last_step().warnings)
}

#[test]
fn a_small_convolutions_workspace_is_foreseen_from_the_first_step() {
    on_dry_cuda(|| {
        set_convolution_workspace(900 << 10);
        let (image, filter) = (
            leaf(&[4, 64, 8, 16], Kind::Float),
            leaf(&[64, 64, 3, 3], Kind::Float),
        );
        let convolve = |x: &Tensor| x.conv2d(&filter, None::<Tensor>, 1, 1, 1, 1);
        let (peak, warnings) = small_step(convolve, &image);
        assert_eq!(warnings, [""; 0]);
        assert!(peak <= SMALL_LIMIT, "{peak}");
    });
}

#[test]
fn a_small_workspace_that_no_table_has_is_foreseen_in_later_steps() {
    on_dry_cuda(|| {
        let input = leaf(&[16 << 10], Kind::Float);
        let sort = |x: &Tensor| x.sort(0, false).0;
        small_step(sort, &input);
        let (peak, warnings) = small_step(sort, &input);
        assert_eq!(warnings, [""; 0]);
        assert!(peak <= SMALL_LIMIT, "{peak}");
    });
}
