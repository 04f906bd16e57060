//! What tiles take on a GPU.

use tch::{Kind, Reduction, Tensor};
use tch_checkpoint::memory::Meter;
use tch_checkpoint::{Config, LinearCrossEntropy, tiled, tiled_sum};
use tch_checkpoint_bench::Figures;
use tch_checkpoint_bench::llama::Tiles;
use tch_checkpoint_cuda_check::switches::Autocast;
use tch_checkpoint_dry_cuda::{set_capacity, take_log};

use crate::llama::llama;
use crate::support::{GIB, GPU, MIB, leaf, on_dry_cuda};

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

const WIDTH: i64 = 4096;
const TOKENS: [i64; 7] = [16, 300, 1024, 2049, 5000, 9000, 40_000];
const TYPES: [(Kind, Option<Autocast>); 5] = [
    (Kind::Float, None),
    (Kind::BFloat16, None),
    (Kind::Half, None),
    (Kind::Float, Some(Autocast::BFloat16)),
    (Kind::Float, Some(Autocast::Half)),
];

/// The peaks of a step's plain form, and of its first two calls in tiles.
fn peaks(autocast: Option<Autocast>, result: impl Fn() -> Tensor) -> [usize; 3] {
    let step = || {
        let meter = Meter::start(GPU);
        let result = match autocast {
            Some(autocast) => autocast.scope(GPU, &result),
            None => result(),
        };
        if result.requires_grad() {
            let loss = result.sum(None);
            drop(result);
            loss.backward();
        }
        take_log();
        meter.peak()
    };
    let plain = || Config::off().scope(step).unwrap();
    plain();
    [plain(), step(), step()]
}

#[test]
fn the_ready_head_never_peaks_above_its_plain_form() {
    on_dry_cuda(|| {
        set_capacity(1024 * GIB);
        for classes in [1000, 128_256] {
            for (kind, autocast) in TYPES {
                let weight = leaf(&[classes, WIDTH], kind);
                for tokens in TOKENS {
                    let hidden = leaf(&[tokens, WIDTH], kind);
                    let labels = Tensor::zeros([tokens], (Kind::Int64, GPU));
                    for reduction in [Reduction::Mean, Reduction::Sum, Reduction::None] {
                        let criterion = LinearCrossEntropy {
                            reduction,
                            ..Default::default()
                        };
                        // New leaves have no gradient yet, as in a run's first step.
                        let input = |leaf: &Tensor| match reduction {
                            Reduction::Sum => leaf.detach().set_requires_grad(true),
                            _ => leaf.shallow_clone(),
                        };
                        let loss =
                            || criterion.loss(&input(&hidden), &input(&weight), None, &labels);
                        let [plain, first, second] = peaks(autocast, loss);
                        let case =
                            format!("{tokens} x {classes}, {kind:?}, {autocast:?}, {reduction:?}");
                        println!("{case}: {} of {} MiB", first / MIB, plain / MIB);
                        assert!(first.max(second) <= plain, "{case}");
                        assert!(
                            classes < 100_000 || tokens < 9000 || 2 * first < plain,
                            "{case}"
                        );
                    }
                }
            }
        }
    });
}

#[test]
fn no_closure_peaks_above_its_plain_form_from_its_second_call_on() {
    on_dry_cuda(|| {
        set_capacity(1024 * GIB);
        let product = |x: &Tensor, weight: &Tensor| x.linear(weight, None::<Tensor>);
        let mut faults = Vec::new();
        for (kind, autocast) in TYPES {
            let [gate, up, head] = [14_336, 14_336, 128_256].map(|rows| leaf(&[rows, WIDTH], kind));
            let down = leaf(&[WIDTH, 14_336], kind);
            let mlp =
                |[x]: [Tensor; 1]| product(&(product(&x, &gate).silu() * product(&x, &up)), &down);
            let norm = |[x]: [Tensor; 1]| {
                let wide = x.to_kind(Kind::Float);
                (&wide * wide.square().mean_dim(-1, true, None).rsqrt()).to_kind(kind)
            };
            let losses = |[x, labels]: [Tensor; 2], reduction| {
                let logits = product(&x, &head).to_kind(Kind::Float);
                logits.cross_entropy_loss(&labels, None::<Tensor>, reduction, -100, 0.0)
            };
            for tokens in TOKENS {
                // Autocast and autograd treat a leaf better than any activation, and no tile is a leaf.
                let x = leaf(&[tokens, WIDTH], kind).view([tokens, WIDTH]);
                let labels = Tensor::zeros([tokens], (Kind::Int64, GPU));
                let calls: [(&str, &dyn Fn() -> Tensor); 5] = [
                    ("MLP", &|| tiled(0, [&x], mlp)),
                    ("MLP, no grad", &|| tch::no_grad(|| tiled(0, [&x], mlp))),
                    ("norm", &|| tiled(0, [&x], norm)),
                    ("losses", &|| {
                        tiled(0, [&x, &labels], |it| losses(it, Reduction::None))
                    }),
                    ("sum", &|| {
                        tiled_sum(0, [&x, &labels], |it| losses(it, Reduction::Sum))
                    }),
                ];
                for (name, call) in calls {
                    let [plain, _, second] = peaks(autocast, call);
                    let case = format!(
                        "{name}, {tokens} tokens, {kind:?}, {autocast:?}: {second} of {plain}"
                    );
                    println!("{case}");
                    if second > plain || (tokens == 40_000 && name != "norm" && 2 * second > plain)
                    {
                        faults.push(case);
                    }
                }
            }
        }
        assert!(faults.is_empty(), "{faults:#?}");
    });
}

#[test]
fn queries_in_tiles_stay_small_when_the_sequence_grows() {
    on_dry_cuda(|| {
        let attend = |length| {
            let keys = leaf(&[8, length, 64], Kind::BFloat16);
            let scores = |queries: &Tensor| queries.matmul(&keys.transpose(1, 2)).softmax(-1, None);
            peaks(None, || {
                tiled(1, [&keys], |[queries]| scores(&queries).matmul(&keys))
            })
        };
        attend(32);
        let [plain, first, second] = attend(16_384);
        println!("{first} and {second} of {plain} bytes");
        assert!(plain >= 12 * GIB && 8 * first.max(second) < plain);
    });
}
