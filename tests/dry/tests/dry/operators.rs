//! Operators that are another matter on CUDA than on the CPU.

use tch::{Kind, Tensor};
use tch_checkpoint::{Keep, Policy, checkpoint_with, last_step};

use crate::support::{leaf, on_dry_cuda};

/// Says whether backward replays `operator`, whose result it needs.
fn is_replayed(operator: &str, policy: &Policy, region: impl Fn(&Tensor) -> Tensor) -> bool {
    let input = leaf(&[4, 8, 16, 16], Kind::Float);
    checkpoint_with(policy, || region(&input.exp()).sin().cos())
        .sum(None)
        .backward();
    let replayed = &last_step().sites[0].replayed_by_name;
    assert!(replayed.contains_key("sin"), "{replayed:?}");
    replayed.contains_key(operator)
}

#[test]
fn keep_can_name_the_fused_rms_norm() {
    on_dry_cuda(|| {
        let norm = |input: &Tensor| input.rms_norm([16], None::<Tensor>, 1e-6);
        let keep = Keep::Operators(["_fused_rms_norm".to_owned()].into());
        assert!(is_replayed("_fused_rms_norm", &Policy::new(), norm));
        assert!(!is_replayed(
            "_fused_rms_norm",
            &Policy::new().keep(keep),
            norm
        ));
    });
}

#[test]
fn a_median_is_held_since_its_index_may_change() {
    on_dry_cuda(|| {
        assert!(is_replayed("max", &Policy::new(), |input| input
            .max_dim(-1, false)
            .0));
        assert!(!is_replayed("median", &Policy::new(), |input| input
            .median_dim(-1, false)
            .0));
    });
}

#[test]
fn a_transposed_convolution_is_held_since_its_threads_may_race() {
    on_dry_cuda(|| {
        let filter = leaf(&[8, 8, 3, 3], Kind::Float);
        for transposed in [false, true] {
            let convolve = |input: &Tensor| {
                input.convolution(
                    &filter,
                    None::<Tensor>,
                    [1, 1],
                    [0, 0],
                    [1, 1],
                    transposed,
                    [0, 0],
                    1,
                )
            };
            assert_eq!(
                is_replayed("convolution", &Policy::new(), convolve),
                !transposed
            );
        }
    });
}
