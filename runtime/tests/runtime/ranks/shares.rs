//! What each rank holds.

use tch::{Device, Kind, Tensor};
use tch_checkpoint::memory::Meter;
use tch_checkpoint::{Offload, Policy, last_step};

use super::model::{
    LAYERS, ODD, assert_within_a_tenth, bytes_of, distributed, numbers, plain, reported,
};
use super::threads::on_threads;
use crate::support::{bits, fresh_site, is_computable, region, total, work};

#[test]
fn four_threads_hold_a_quarter_each() {
    // The second half of a layer is replayed from the first one's all-reduce, which is held too.
    for (halves, tensors_held) in [(1, LAYERS), (2, 2 * LAYERS)] {
        on_threads(4, |rank| {
            let step = |model: &super::model::Model<'_>| {
                rank.barrier();
                let meter = (rank.rank == 0).then(|| Meter::start(Device::Cpu));
                rank.barrier();
                let loss = model.loss();
                rank.barrier();
                let held = meter.as_ref().map(Meter::held);
                rank.barrier();
                loss.backward();
                rank.barrier();
                let figures = held.zip(meter.as_ref().map(Meter::peak));
                (model.gradients(), figures)
            };
            let [whole, split] =
                [Policy::new(), distributed()].map(|it| rank.model(ODD, halves, it));
            let (expected, _) = plain(|| step(&whole));
            let (_, of_whole) = step(&whole);
            let all = tensors_held * bytes_of(ODD);
            for _ in ["checked", "later"] {
                let (gradients, of_split) = step(&split);
                assert!(gradients == expected);
                assert_within_a_tenth(reported(), all / 4);
                if let Some(((whole_held, whole_peak), (held, peak))) = of_whole.zip(of_split) {
                    println!(
                        "all four hold {held} bytes of {whole_held}, and peak at {peak} of {whole_peak}"
                    );
                    assert_within_a_tenth(whole_held, 4 * all);
                    assert_within_a_tenth(held, all);
                    assert!(peak < whole_peak);
                }
            }
        });
    }
}

#[test]
fn inputs_have_any_size_type_and_layout() {
    let kinds = [Kind::Half, Kind::BFloat16, Kind::Double, Kind::ComplexFloat];
    on_threads(3, |rank| {
        for (kind, rows) in kinds
            .into_iter()
            .filter(|kind| is_computable(*kind))
            .flat_map(|it| [0, 1, 5, 12, 1001].map(|rows| (it, rows)))
        {
            let (leaf, site) = (numbers(&[rows, 7], 0), fresh_site(distributed()));
            let step = || {
                let view = (&leaf * 2.0).to_kind(kind).narrow(1, 2, 3).tr();
                let output = region(site, || (view.sin() * (1.0 + rank.rank as f64)).cos());
                let loss = output.abs().sum(Kind::Float);
                bits(&Tensor::run_backward(&[loss], &[&leaf], false, false)[0])
            };
            assert!(plain(step) == step(), "{rows} rows of {kind:?}");
            if rows > 1000 {
                assert_within_a_tenth(reported(), 7 * 1001 * kind.elt_size_in_bytes() / 3);
            }
        }
    });
}

#[test]
fn weights_and_tensors_without_history_stay_whole() {
    on_threads(2, |rank| {
        let (shared, site) = (numbers(&ODD, 0), fresh_site(distributed()));
        let [weight, mask] = [1, 3].map(|seed| numbers(&ODD, seed + rank.rank));
        let step = || {
            let (x, mut cache) = (&shared + 1.0, mask.detach().copy());
            let y = region(site, || {
                cache += &x * &weight;
                work(&(&cache * mask.detach())) * &x
            });
            let gradients = Tensor::run_backward(&[total(&y)], &[&shared, &weight], false, false);
            Vec::from_iter(gradients.iter().map(bits))
        };
        assert!(plain(step) == step());
        assert_eq!(rank.gathers(), 2, "a header and one input");
    });
}

#[test]
fn many_regions_that_read_one_tensor_hold_one_share() {
    on_threads(2, |_| {
        let (leaf, site) = (numbers(&ODD, 0), fresh_site(distributed()));
        let step = || {
            let encoded = &leaf + 1.0;
            let heads = (1..9).map(|head| region(site, || work(&(&encoded * head)).sum(None)));
            let loss: Tensor = heads.sum();
            drop(encoded);
            bits(&Tensor::run_backward(&[loss], &[&leaf], false, false)[0])
        };
        assert!(plain(step) == step());
        assert_within_a_tenth(reported(), bytes_of(ODD) / 2);
    });
}

#[test]
fn an_input_may_be_written_in_its_region_or_after_it() {
    on_threads(3, |rank| {
        let (leaf, site) = (numbers(&ODD, 0), fresh_site(distributed()));
        for case in ["inside", "after", "through its data"] {
            let step = || {
                let mut x = &leaf + 1.0;
                let y = region(site, || match case {
                    "inside" => work(&x.g_mul_scalar_(2.0 + rank.rank as f64)),
                    "after" => work(&x),
                    _ => work(&x.sin()),
                });
                match case {
                    "after" => x += &y,
                    _ => drop(x.data().g_add_scalar_(rank.rank as f64)),
                }
                bits(&Tensor::run_backward(&[total(&(x + y))], &[&leaf], false, false)[0])
            };
            let expected = plain(step);
            assert!([step(), step()] == [expected.clone(), expected], "{case}");
        }
    });
}

#[test]
fn offload_moves_the_share() {
    on_threads(2, |rank| {
        let model = rank.model(ODD, 1, distributed().offload(Offload::Disk));
        assert!(plain(|| model.step()) == model.step());
        let offloaded = last_step().sites[0].offloaded_bytes;
        assert_within_a_tenth(offloaded, LAYERS * bytes_of(ODD) / 2);
        assert_eq!(reported(), 0);
    });
}

#[test]
fn one_rank_alone_gathers_nothing() {
    on_threads(1, |rank| {
        let model = rank.model(ODD, 1, distributed());
        assert!(plain(|| model.step()) == model.step());
        assert_eq!((rank.gathers(), reported()), (0, LAYERS * bytes_of(ODD)));
    });
}
