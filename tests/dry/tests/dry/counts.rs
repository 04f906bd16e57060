//! What dry CUDA counts, against the formulas.

use tch::nn::{self, RNN};
use tch::{Device, Kind, Tensor};
use tch_checkpoint_cuda_check::switches::Attention;
use tch_checkpoint_dry_cuda::{Log, Operations, take_log};

use crate::support::{GPU, MIB, leaf, on_dry_cuda};

fn log_of<T>(run: impl FnOnce() -> T) -> (T, Log) {
    take_log();
    (run(), take_log())
}

/// Of forward and of backward.
fn operations(forward: impl FnOnce() -> Tensor) -> [Operations; 2] {
    let (result, forward) = log_of(forward);
    let ((), backward) = log_of(|| result.sum(None).backward());
    [forward.operations, backward.operations]
}

#[test]
fn products_convolutions_and_lstms_have_their_operations() {
    on_dry_cuda(|| {
        for kind in [Kind::Float, Kind::BFloat16] {
            let (input, weight) = (leaf(&[3, 32, 48], kind), leaf(&[80, 48], kind));
            let (bias, batched) = (leaf(&[80], kind), leaf(&[3, 48, 80], kind));
            let all = [
                operations(|| input.linear(&weight, None::<Tensor>)),
                operations(|| input.linear(&weight, Some(&bias))),
                operations(|| input.bmm(&batched)),
            ];
            let one = 2 * 3 * 32 * 48 * 80;
            assert_eq!(
                all.map(|both| both.map(|pass| pass.products)),
                [[one, 2 * one]; 3]
            );
        }

        let (image, filter) = (
            leaf(&[2, 8, 20, 20], Kind::Float),
            leaf(&[12, 4, 3, 3], Kind::Float),
        );
        let counted = operations(|| image.conv2d(&filter, None::<Tensor>, 2, 1, 1, 2));
        let one = 2 * (2 * 12 * 10 * 10) * (4 * 3 * 3);
        assert_eq!(counted.map(|pass| pass.convolutions), [one, 2 * one]);

        let config = nn::RNNConfig {
            num_layers: 2,
            bidirectional: true,
            ..Default::default()
        };
        let lstm = nn::lstm(nn::VarStore::new(GPU).root(), 24, 16, config);
        let counted = operations(|| lstm.seq(&leaf(&[5, 7, 24], Kind::Float)).0);
        let one = 2 * (5 * 7) * 2 * (4 * 16) * ((24 + 16) + (32 + 16));
        assert_eq!(counted.map(|pass| pass.products), [one, 2 * one]);
    });
}

#[test]
fn each_attention_kernel_has_its_operations() {
    on_dry_cuda(|| {
        let [query, key, value] = [8, 2, 2].map(|heads| leaf(&[3, heads, 512, 64], Kind::Half));
        for kernel in [Attention::Flash, Attention::Efficient, Attention::Cudnn] {
            kernel.choose();
            for (dropout, is_causal) in [(0.0, false), (0.0, true), (0.25, false), (0.25, true)] {
                let counted = operations(|| {
                    Tensor::scaled_dot_product_attention(
                        &query,
                        &key,
                        &value,
                        None::<Tensor>,
                        dropout,
                        is_causal,
                        None,
                        true,
                    )
                });
                let one = (2 * 3 * 8 * 512 * 512 * 64) >> u8::from(is_causal);
                assert_eq!(
                    counted.map(|pass| pass.attention),
                    [2 * one, 5 * one],
                    "{kernel:?}"
                );
            }
        }
    });
}

#[test]
fn the_modelled_clock_keeps_its_rates() {
    on_dry_cuda(|| {
        let check = |expected: f64, run: &dyn Fn() -> Tensor| {
            let seconds = log_of(run).1.modelled_seconds;
            assert!(
                (seconds / expected - 1.0).abs() < 1e-3,
                "{seconds} s, not {expected}"
            );
        };
        let [square, other] = [(); 2].map(|()| Tensor::empty([2048, 2048], (Kind::Float, GPU)));
        let bytes = (16 * MIB) as f64;
        check(2.0 * 2048_f64.powi(3) / 700e12, &|| square.mm(&other));
        check(2.0 * bytes / 3e12, &|| square.sin());
        check(3.0 * bytes / 3e12, &|| &square + other.tr());
        check(bytes / 3e12, &|| square.narrow(0, 0, 1024).sin());
        check(2.0 * bytes / 3e12, &|| square.softmax(-1, None));
        check(bytes / 50e9, &|| square.to_device(Device::Cpu));
    });
}
