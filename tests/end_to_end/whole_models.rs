//! One region around a whole model is enough to bound its peak.

use tch::Tensor;
use tch_checkpoint::{Peak, Policy, checkpoint, checkpoint_with, last_step};
use tch_checkpoint_bench::whole::{CASES, Loss};
use tch_checkpoint_examples::step::Step;

use crate::support::lock_libtorch;

/// A first and a later step of a new model.
fn steps(name: &str, region: impl Fn(&Loss) -> Tensor) -> [Step; 2] {
    let case = CASES.iter().find(|case| case.name == name).unwrap();
    let (variables, loss) = case.build().unwrap();
    [0, 1].map(|seed| Step::run(&variables, seed, || region(&loss)))
}

/// Each caller's closures are sites of their own, which have not had a step.
#[track_caller]
fn assert_fits(
    name: &str,
    bounded: impl Fn(&Policy, &Loss) -> Tensor,
    unbounded: impl Fn(&Loss) -> Tensor,
) {
    let _libtorch = lock_libtorch();
    let plain = steps(name, |loss| loss());
    let percent = CASES.iter().find(|case| case.name == name).unwrap().percent;
    let limit = plain[0].cost.peak * percent / 100;
    let policy = Policy::new().peak(Peak::Bytes(limit as u64));
    let assert_within = |steps: [Step; 2], limit: usize| {
        println!("{}", last_step());
        for (step, plain) in steps.iter().zip(&plain) {
            let (peak, plain_peak) = (step.cost.peak, plain.cost.peak);
            println!("{name}: {peak} bytes, and {plain_peak} plain");
            assert_eq!(plain.outcome.difference(&step.outcome), None);
            assert!(peak <= limit, "{peak} bytes of {limit}");
        }
        assert_eq!(last_step().warnings, [""; 0]);
    };
    assert_within(steps(name, |loss| bounded(&policy, loss)), limit);
    assert_within(steps(name, unbounded), plain[0].cost.peak * 7 / 10);
}

// A site is known by its closure's type.
macro_rules! fits {
    ($($test:ident: $name:literal),*) => {$(
        #[test]
        #[allow(clippy::redundant_closure)]
        fn $test() {
            assert_fits(
                $name,
                |policy, loss| checkpoint_with(policy, || loss()),
                |loss| checkpoint(|| loss()),
            );
        }
    )*};
}

fits!(resnet: "ResNet-50", densenet: "DenseNet-121", unet: "U-Net", lstm: "LSTM", torchscript: "TorchScript");

/// Its fused node needs every activation at once, which costs memory and nothing else.
#[test]
fn torchscript_with_its_optimiser_is_exact_and_warns_of_a_missed_bound() {
    let _libtorch = lock_libtorch();
    let case = CASES.iter().find(|it| it.name == "TorchScript").unwrap();
    let steps = |region: &dyn Fn(&Loss) -> Tensor| {
        let (variables, loss) = case.build().unwrap();
        tch::jit::set_graph_executor_optimize(true);
        [0, 1, 2].map(|seed| (Step::run(&variables, seed, || region(&loss)), last_step()))
    };
    let plain = steps(&|loss| loss());
    let limit = plain[0].0.cost.peak * case.percent / 100;
    let policy = Policy::new().peak(Peak::Bytes(limit as u64));
    let bounded = steps(&|loss| checkpoint_with(&policy, loss));
    for ((step, _), (plain, _)) in bounded.iter().zip(&plain) {
        assert_eq!(plain.outcome.difference(&step.outcome), None);
    }
    assert!(bounded[0].0.cost.peak <= limit);
    let (_, report) = bounded.iter().find(|it| it.0.cost.peak > limit).unwrap();
    assert!(matches!(&report.warnings[..], [one] if one.contains("cannot be met")));
}
