//! The planner against exhaustive search.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::keep::plan::model::ModelValue;

/// Operators with one or two outputs and any earlier operands.
fn models(most_ops: usize) -> impl Strategy<Value = Model> {
    let value = (1..1000_usize, any::<bool>(), prop::bool::weighted(0.85));
    let op = (
        1..1000_u64,
        prop::collection::vec(any::<prop::sample::Index>(), 0..4),
        prop::collection::vec(value, 1..=2),
    );
    prop::collection::vec(op, 1..=most_ops).prop_map(|ops| {
        let mut values = Vec::<ModelValue>::new();
        let ops = ops.into_iter().map(|(nanoseconds, operands, outputs)| {
            let earlier = operands
                .iter()
                .filter(|_| !values.is_empty())
                .map(|index| index.get(&values));
            let operands = earlier
                .filter(|value| !value.is_saved)
                .map(|value| value.id)
                .collect();
            let first = values.len();
            for (bytes, is_saved, is_keepable) in outputs {
                values.push(ModelValue {
                    id: values.len(),
                    bytes,
                    is_saved,
                    is_keepable,
                });
            }
            ModelOp {
                nanoseconds,
                operands,
                outputs: values[first..].to_vec(),
            }
        });
        Model { ops: ops.collect() }
    })
}

/// The bytes and the time of keeping these values, worked out as replay would.
fn price(model: &Model, is_kept: impl Fn(usize) -> bool) -> (usize, u64) {
    let (mut bytes, mut time, mut wanted) = (0, 0, Vec::new());
    for op in model.ops.iter().rev() {
        let (kept, rest): (Vec<&ModelValue>, _) = op
            .outputs
            .iter()
            .partition(|value| value.is_keepable && is_kept(value.id));
        bytes += kept.iter().map(|value| value.bytes).sum::<usize>();
        if rest
            .iter()
            .any(|value| value.is_saved || wanted.contains(&value.id))
        {
            time += op.nanoseconds;
            wanted.extend(&op.operands);
        }
    }
    (bytes, time)
}

fn every_price(model: &Model) -> Vec<(usize, u64)> {
    let values = model.ops.iter().map(|op| op.outputs.len()).sum::<usize>();
    (0..1_usize << values)
        .map(|set| price(model, |id| set >> id & 1 == 1))
        .collect()
}

/// What the planner's choice for these regions really costs.
fn planned(models: &[Model], budget: usize) -> (usize, u64) {
    let regions: Vec<_> = models.iter().map(Frontier::of_region).collect();
    let step = Frontier::of_forward(regions.iter().map(|region| (region, budget)));
    let picks = step.decisions(*step.choices.last().unwrap());
    picks.zip(regions.iter().zip(models).rev()).fold(
        (0, 0),
        |(bytes, time), (pick, (region, model))| {
            let kept: Vec<_> = region.decisions(region.choices[pick]).collect();
            let (more_bytes, more_time) = price(model, |id| kept.contains(&id));
            (bytes + more_bytes, time + more_time)
        },
    )
}

fn assert_near_best(models: &[Model], budget: usize) {
    let sums = models.iter().map(every_price).reduce(|sums, prices| {
        let pairs = sums.iter().flat_map(|sum| {
            prices
                .iter()
                .map(move |price| (sum.0 + price.0, sum.1 + price.1))
        });
        pairs.filter(|(bytes, _)| *bytes <= budget).collect()
    });
    let best = sums
        .unwrap()
        .into_iter()
        .filter(|(bytes, _)| *bytes <= budget)
        .map(|(_, time)| time)
        .min();
    let (bytes, time) = planned(models, budget);
    assert!(bytes <= budget);
    assert_eq!(
        Some(time),
        best,
        "on regions this small, the planner is exact"
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 300, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn one_region_matches_exhaustive_search(model in models(8), budget in 0..4000_usize) {
        assert_near_best(&[model], budget);
    }

    #[test]
    fn three_regions_match_exhaustive_search(models in prop::collection::vec(models(3), 3), budget in 0..4000_usize) {
        assert_near_best(&models, budget);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 5, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn wide_regions_stay_within_the_budget(models in prop::collection::vec(models(60), 4), budget in 2000..30_000_usize) {
        let (bytes, time) = planned(&models, budget);
        prop_assert!(bytes <= budget && time < planned(&models, 0).1);
    }
}
