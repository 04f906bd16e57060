//! Cross-entropies in chunks, which must equal the plain call in every bit.

use tch::{Device, IndexOp, Kind, Reduction, TchError, Tensor};
use tch_checkpoint::{
    Config, Keep, Peak, Policy, Rule, checkpoint, checkpoint_with, cross_entropy, tiled_sum,
};

use crate::support::{
    FLOAT, Run, alone, backward, bits, cpu_autocast, forward_is_done, is_computable, leaf,
    model_is_built, try_backward,
};

/// Just large enough for chunks. Neither is a multiple of a vector's length or of a chunk's rows.
const ROWS: i64 = 3 * 369;
const CLASSES: i64 = 1021;
const IGNORED: i64 = -100;
const REDUCTIONS: [Reduction; 3] = [Reduction::Mean, Reduction::Sum, Reduction::None];

struct Batch {
    logits: Tensor,
    /// Every fifth is ignored.
    labels: Tensor,
    weight: Tensor,
}

impl Batch {
    fn new(kind: Kind) -> Self {
        Self::of_shape(kind, ROWS, CLASSES)
    }

    fn of_shape(kind: Kind, rows: i64, classes: i64) -> Self {
        let labels = Tensor::randint(classes, [rows], (Kind::Int64, Device::Cpu));
        drop(labels.slice(0, 0, rows, 5).fill_(IGNORED));
        let logits = (Tensor::randn([rows, classes], FLOAT) * 3.0).to_kind(kind);
        Self {
            logits: logits.set_requires_grad(true),
            labels,
            weight: (Tensor::rand([classes], FLOAT) + 0.1).to_kind(kind),
        }
    }

    /// One step, whose results are the loss and the gradient of the logits.
    fn step(&self, loss: &impl Fn(&Self) -> Tensor) -> Run {
        Run::of(|| {
            let own = Self {
                logits: self.logits.detach().set_requires_grad(true),
                labels: self.labels.shallow_clone(),
                weight: self.weight.shallow_clone(),
            };
            backward(&loss(&own), &[&own.logits])
        })
    }

    /// The plain step, and one that equals it.
    #[track_caller]
    fn compare(&self, loss: impl Fn(&Self) -> Tensor) -> (Run, Run) {
        let plain = Config::off().scope(|| self.step(&loss)).unwrap();
        let wrapped = self.step(&loss);
        wrapped.assert_equals(&plain);
        assert_eq!(wrapped.warnings_with(""), [""; 0]);
        (plain, wrapped)
    }

    #[track_caller]
    fn assert_chunked(&self, loss: impl Fn(&Self) -> Tensor) {
        let (plain, wrapped) = self.compare(loss);
        assert!(wrapped.replays_of("_log_softmax") >= 4);
        assert!(wrapped.peak < plain.peak, "{}", wrapped.report);
    }

    #[track_caller]
    fn assert_as_written(&self, loss: impl Fn(&Self) -> Tensor) {
        let (plain, wrapped) = self.compare(loss);
        assert_eq!(wrapped.replayed(), 0);
        assert!(wrapped.peak <= plain.peak);
    }
}

/// The macro around a call, after a check that switching it off gives the call as it is written.
macro_rules! checked {
    ($call:expr) => {{
        let switched_off = Config::off().scope(|| tch::no_grad(|| cross_entropy!($call)));
        assert_eq!(bits(&switched_off.unwrap()), bits(&tch::no_grad(|| $call)));
        model_is_built();
        cross_entropy!($call)
    }};
}

#[test]
fn every_argument_gives_the_plain_bits_in_each_type() {
    let _alone = alone();
    let kinds = [
        (Kind::Float, Kind::Float),
        (Kind::BFloat16, Kind::Float),
        (Kind::BFloat16, Kind::BFloat16),
        (Kind::Half, Kind::Half),
        (Kind::Float, Kind::Double),
    ];
    for (kind, wide) in kinds.into_iter().filter(|(kind, _)| is_computable(*kind)) {
        let batch = Batch::new(kind);
        let weight = batch.weight.to_kind(wide);
        for weight in [None, Some(&weight)] {
            for reduction in REDUCTIONS {
                for smoothing in [0.0, 0.1] {
                    println!(
                        "{kind:?} {wide:?} {} {reduction:?} {smoothing}",
                        weight.is_some()
                    );
                    batch.assert_chunked(|Batch { logits, labels, .. }| {
                        cross_entropy!(
                            logits
                                .to_kind(wide)
                                .cross_entropy_loss(labels, weight, reduction, IGNORED, smoothing)
                        )
                    });
                }
            }
        }
    }
}

#[test]
fn each_spelling_is_chunked() {
    let _alone = alone();
    let batch = Batch::new(Kind::BFloat16);
    let (mean, wide) = (Reduction::Mean, Kind::Float);
    batch.assert_chunked(|it| checked!(it.logits.cross_entropy_for_logits(&it.labels)));
    batch.assert_chunked(|it| checked!(it.logits.log_softmax(1, wide).nll_loss(&it.labels)));
    batch.assert_chunked(|it| {
        checked!(Tensor::cross_entropy_loss::<Tensor>(
            &Tensor::totype(&it.logits, wide),
            &it.labels,
            None,
            mean,
            IGNORED,
            0.0
        ))
    });
    batch.assert_chunked(|it| {
        checked!(
            it.logits
                .view([3, -1, CLASSES])
                .log_softmax(-1, wide)
                .to_kind(Kind::BFloat16)
                .flatten(0, 1)
                .nll_loss_nd(&it.labels, Some(&it.weight), mean, IGNORED)
        )
    });
    let fallible = |it: &Batch| -> Result<Tensor, TchError> {
        cross_entropy!(
            it.logits
                .f_to_kind(wide)?
                .f_log_softmax(-1, None)?
                .f_nll_loss(&it.labels, None::<Tensor>, Reduction::Sum, IGNORED)
        )
    };
    batch.assert_chunked(|it| fallible(it).unwrap());
}

#[test]
fn reshapes_before_and_after_a_cast_keep_their_meaning() {
    let _alone = alone();
    let batch = Batch::new(Kind::BFloat16);
    let (wide, length) = (Kind::Float, ROWS / 3 - 1);
    let shifted = batch.labels.view([3, -1]).i((.., 1..)).reshape([-1]);
    // Only the cast makes this slice contiguous enough for `view`.
    batch.assert_chunked(|it| {
        let slice = it.logits.view([3, -1, CLASSES]).narrow(1, 0, length);
        checked!(
            slice
                .to_kind(wide)
                .view([-1, CLASSES])
                .cross_entropy_for_logits(&shifted)
        )
    });
    batch.assert_chunked(|it| {
        checked!(
            it.logits
                .view([3, -1, CLASSES])
                .to_kind(wide)
                .i((.., ..length))
                .contiguous()
                .view([-1, CLASSES])
                .cross_entropy_for_logits(&shifted)
        )
    });
    // These rows begin between two aligned addresses.
    batch.assert_chunked(|it| {
        let labels = it.labels.i(1..);
        checked!(
            it.logits
                .to_kind(wide)
                .i(1..)
                .cross_entropy_for_logits(&labels)
        )
    });
    batch.assert_chunked(|it| {
        let labels = it.labels.i(..CLASSES);
        checked!(
            it.logits
                .to_kind(wide)
                .tr()
                .cross_entropy_for_logits(&labels)
        )
    });
}

#[test]
fn other_forms_run_as_they_are_written() {
    let _alone = alone();
    let (mean, wide) = (Reduction::Mean, Kind::Float);
    let small = Batch::of_shape(Kind::BFloat16, 64, CLASSES);
    small.assert_as_written(|it| checked!(it.logits.cross_entropy_for_logits(&it.labels)));
    let few_rows = Batch::of_shape(Kind::BFloat16, 40, 30_000);
    few_rows.assert_as_written(|it| checked!(it.logits.cross_entropy_for_logits(&it.labels)));

    let batch = Batch::new(Kind::BFloat16);
    let probabilities = Tensor::randn([ROWS, CLASSES], FLOAT).softmax(1, None);
    batch.assert_as_written(|it| {
        checked!(it.logits.to_kind(wide).cross_entropy_loss::<Tensor>(
            &probabilities,
            None,
            mean,
            IGNORED,
            0.1
        ))
    });
    batch.assert_as_written(|it| {
        let (logits, labels) = (it.logits.view([3, -1, CLASSES]), it.labels.view([3, -1]));
        checked!(
            logits
                .to_kind(wide)
                .transpose(1, 2)
                .cross_entropy_loss::<Tensor>(&labels, None, mean, IGNORED, 0.0)
        )
    });
    batch.assert_as_written(|it| {
        checked!(
            it.logits
                .to_kind(wide)
                .log_softmax(0, None)
                .nll_loss(&it.labels)
        )
    });
    // The softmax runs over other rows than the loss does.
    batch.assert_as_written(|it| {
        checked!(
            it.logits
                .view([-1, 3 * CLASSES])
                .log_softmax(-1, wide)
                .view([-1, CLASSES])
                .nll_loss(&it.labels)
        )
    });
}

#[test]
fn a_rule_exempts_the_site() {
    let _alone = alone();
    let batch = Batch::new(Kind::Float);
    let rule = Rule::for_name("loss", Policy::new().keep(Keep::All));
    let loss = |it: &Batch| cross_entropy!(it.logits.cross_entropy_for_logits(&it.labels));
    let config = Config::new(Policy::new()).rule(rule);
    config.scope(|| batch.assert_as_written(loss)).unwrap();
}

#[test]
fn ignored_labels_and_infinite_logits_give_the_plain_bits() {
    let _alone = alone();
    let mut batch = Batch::new(Kind::Float);
    drop(batch.logits.detach().i((.., 7)).fill_(f64::NEG_INFINITY));
    let is_ignored = batch.labels.eq(IGNORED).logical_or(&batch.labels.eq(7));
    // A class may be the ignored label, and then every label may be that one.
    for labels in [
        batch.labels.masked_fill(&is_ignored, 0),
        batch.labels.zeros_like(),
    ] {
        batch.labels = labels;
        for weight in [None, Some(&batch.weight)] {
            for reduction in REDUCTIONS {
                batch.assert_chunked(|Batch { logits, labels, .. }| {
                    cross_entropy!(logits.cross_entropy_loss(labels, weight, reduction, 0, 0.0))
                });
            }
        }
    }
}

#[test]
fn a_call_that_libtorch_refuses_fails_with_its_message() {
    let _alone = alone();
    let Batch {
        logits,
        labels,
        weight,
    } = Batch::new(Kind::Float);
    let beyond_the_classes = labels.copy();
    drop(beyond_the_classes.i(ROWS - 1).fill_(CLASSES));
    let trained_weight = weight.copy().set_requires_grad(true);
    for (labels, weight, smoothing) in [
        (&beyond_the_classes, &weight, 0.0),
        (&labels.i(1..), &weight, 0.0),
        (&labels.to_kind(Kind::Int), &weight, 0.0),
        (&labels, &weight.i(1..), 0.0),
        (&labels, &weight.to_kind(Kind::Double), 0.0),
        (&labels, &trained_weight, 0.0),
        (&labels, &weight, 1.5),
    ] {
        let (weight, mean) = (Some(weight), Reduction::Mean);
        let plain = logits.f_cross_entropy_loss(labels, weight, mean, IGNORED, smoothing);
        let wrapped =
            cross_entropy!(logits.f_cross_entropy_loss(labels, weight, mean, IGNORED, smoothing));
        let [plain, wrapped] = [plain, wrapped].map(|loss| loss.unwrap_err().to_string());
        assert_eq!(wrapped.lines().next(), plain.lines().next());
    }
}

#[test]
fn a_bad_configuration_is_an_error_from_backward() {
    let _alone = alone();
    let Batch { logits, labels, .. } = Batch::new(Kind::Float);
    let loss = checkpoint_with(&Policy::new().every(0), || {
        cross_entropy!(logits.cross_entropy_for_logits(&labels))
    });
    assert!(try_backward(&loss).unwrap_err().contains("`every`"));
}

#[test]
fn a_gradient_penalty_and_a_second_backward_give_the_plain_bits() {
    let _alone = alone();
    let batch = Batch::new(Kind::Float);
    for (weight, smoothing) in [(None, 0.0), (Some(&batch.weight), 0.1)] {
        let (_, wrapped) = batch.compare(|it| {
            let (logits, mean) = (it.logits.tanh(), Reduction::Mean);
            let loss = cross_entropy!(
                logits.cross_entropy_loss(&it.labels, weight, mean, IGNORED, smoothing)
            );
            let first = Tensor::run_backward(&[&loss], &[&it.logits], true, false).remove(0);
            let second = Tensor::run_backward(&[&loss], &[&it.logits], true, true).remove(0);
            loss + (first * second).sum(None) * 1e4
        });
        assert!(wrapped.replayed() > 0);
    }
}

#[test]
fn the_logits_may_have_other_readers_and_be_written_afterwards() {
    let _alone = alone();
    Batch::new(Kind::Float).compare(|it| {
        let mut logits = &it.logits * 1.5;
        let before = logits.sum(None);
        let loss = cross_entropy!(logits.cross_entropy_for_logits(&it.labels));
        let after = logits.sum(None);
        logits *= 0.5;
        before * 1e-4 + loss + after * 1e-5 + logits.sum(None) * 1e-6
    });
}

#[test]
fn autocast_gives_the_plain_bits() {
    let _alone = alone();
    let batch = Batch::new(Kind::BFloat16);
    let wide_weight = batch.weight.to_kind(Kind::Float) + 1e-3;
    for (weight, smoothing) in [(&wide_weight, 0.0), (&batch.weight, 0.1)] {
        batch.assert_chunked(|Batch { logits, labels, .. }| {
            let (weight, mean) = (Some(weight), Reduction::Mean);
            cpu_autocast(|| {
                cross_entropy!(logits.cross_entropy_loss(labels, weight, mean, IGNORED, smoothing))
            })
        });
    }
}

#[test]
fn evaluation_fits_where_training_does() {
    let _alone = alone();
    let batch = Batch::new(Kind::BFloat16);
    let loss = |it: &Batch| cross_entropy!(it.logits.cross_entropy_for_logits(&it.labels));
    let evaluate = || {
        let loss = tch::no_grad(|| loss(&batch));
        forward_is_done();
        vec![loss]
    };
    let (plain, wrapped) = (Run::plain(evaluate), Run::of(evaluate));
    wrapped.assert_equals(&plain);
    assert!(3 * wrapped.peak < plain.peak);
    assert!(wrapped.peak < batch.step(&loss).peak);
}

/// A linear head whose loss is inside `wrap`.
fn head_step(wrap: impl Fn(&dyn Fn() -> Tensor) -> Tensor) -> Vec<Tensor> {
    let Batch { labels, .. } = Batch::of_shape(Kind::Float, 4 * ROWS, 2);
    let (hidden, head) = (leaf(&[4 * ROWS, 8]), leaf(&[8, CLASSES]));
    model_is_built();
    let loss = wrap(&|| {
        let logits = hidden.sin().matmul(&head).to_kind(Kind::BFloat16).tanh();
        cross_entropy!(logits.cross_entropy_for_logits(&labels))
    });
    backward(&loss, &[&hidden, &head])
}

#[test]
fn a_loss_inside_a_region_is_chunked_too() {
    let _alone = alone();
    let plain = Run::plain(|| head_step(|loss| loss()));
    for policy in [
        Policy::new(),
        Policy::new().keep(Keep::Matmul),
        Policy::new().peak(Peak::Bytes(plain.peak as u64 * 3 / 4)),
    ] {
        let wrapped = Run::of(|| head_step(|loss| checkpoint_with(&policy, loss)));
        wrapped.assert_equals(&plain);
        assert!(4 * wrapped.peak <= 3 * plain.peak, "{}", wrapped.report);
    }
    let nested = Run::of(|| head_step(|loss| checkpoint(|| checkpoint(loss))));
    nested.assert_equals(&plain);
}

#[test]
fn a_loss_inside_a_tile_changes_no_bit_of_the_tiles() {
    let _alone = alone();
    let batch = Batch::of_shape(Kind::Float, 2 * ROWS, CLASSES);
    let summed = |tile: fn([Tensor; 2]) -> Tensor| {
        let config = Config::new(Policy::new().tile(ROWS as usize));
        let loss = |it: &Batch| tiled_sum(0, [&it.logits, &it.labels], tile);
        config.scope(|| batch.step(&loss)).unwrap()
    };
    const SUM: Reduction = Reduction::Sum;
    let plain = summed(|[x, y]| x.cross_entropy_loss::<Tensor>(&y, None, SUM, IGNORED, 0.0));
    summed(|[x, y]| cross_entropy!(x.cross_entropy_loss::<Tensor>(&y, None, SUM, IGNORED, 0.0)))
        .assert_equals(&plain);
}
