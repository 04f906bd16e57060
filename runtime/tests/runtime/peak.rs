//! `peak` bounds what the allocator sees, whatever the loop around it does.

use tch::{Kind, Tensor};
use tch_checkpoint::__private::Site;
use tch_checkpoint::{Keep, Offload, Peak, Policy, checkpoint_with};

use crate::support::*;

const DEPTH: usize = 24;
const ROWS: i64 = 512;
const HIDDEN: usize = (ROWS * WIDTH * 4) as usize;
/// The plain run takes about five of these for each layer.
const LIMIT: usize = 30 * HIDDEN;

fn bounded(bytes: usize) -> Policy {
    Policy::new().peak(Peak::Bytes(bytes as u64))
}

fn one_region(site: Site, x: &Tensor, w: &Tensor) -> Tensor {
    region(site, || (0..DEPTH).fold(x * 1.0, |x, _| layer(&x, w)))
}

fn each_layer(site: Site, x: &Tensor, w: &Tensor) -> Tensor {
    let layers = site.layers(0..DEPTH);
    layers.fold(x.shallow_clone(), |x, (turn, _)| {
        turn.begin().end(layer(&x, w))
    })
}

fn nested(site: Site, x: &Tensor, w: &Tensor) -> Tensor {
    let inner = |x: Tensor, _| tch_checkpoint::checkpoint(|| layer(&x, w));
    region(site, || (0..DEPTH).fold(x * 1.0, inner))
}

type Model = fn(Site, &Tensor, &Tensor) -> Tensor;
const MODELS: [Model; 3] = [one_region, each_layer, nested];

/// Runs a program plain and then checkpointed, with an input of so many rows.
#[track_caller]
fn step(rows: i64, program: impl Fn(&Tensor, &Tensor)) -> (Run, Run) {
    let program = || {
        let (x, w) = (leaf(&[rows, WIDTH]), weight());
        model_is_built();
        program(&x, &w);
        forward_is_done();
        vec![x.grad(), w.grad()]
    };
    let (plain, run) = (Run::plain(program), Run::of(program));
    run.assert_equals(&plain);
    (plain, run)
}

#[track_caller]
fn assert_within((plain, run): &(Run, Run), limit: usize) {
    assert!(
        run.peak <= limit && limit < plain.peak,
        "{} of {limit}",
        run.peak
    );
    assert_eq!(run.report.warnings, [""; 0]);
}

#[test]
fn it_holds_from_the_first_step_and_when_the_length_changes() {
    let _alone = alone();
    for model in MODELS {
        let site = fresh_site(bounded(LIMIT));
        for rows in [ROWS, ROWS / 2, ROWS + 100, ROWS] {
            let runs = step(rows, |x, w| model(site, x, w).sum(Kind::Float).backward());
            assert_within(&runs, LIMIT);
        }
    }
}

#[test]
fn more_memory_replays_less_and_enough_replays_nothing() {
    let _alone = alone();
    for model in MODELS {
        let products = [
            bounded(18 * HIDDEN),
            bounded(LIMIT),
            bounded(2 * LIMIT),
            Policy::new().peak(Peak::Auto),
        ]
        .map(|policy| {
            let site = fresh_site(policy);
            let (_, run) = step(ROWS, |x, w| model(site, x, w).sum(Kind::Float).backward());
            assert_eq!(run.report.warnings, [""; 0]);
            run.replayed()
        });
        assert!(
            products.is_sorted_by(|one, next| one > next),
            "{products:?}"
        );
        assert_eq!(products[3], 0);
    }
}

#[test]
fn it_holds_over_several_forwards_evaluation_and_a_second_backward() {
    let _alone = alone();
    for model in MODELS {
        let site = fresh_site(bounded(LIMIT));
        let runs = step(ROWS, |x, w| {
            drop(model(site, x, w));
            drop(tch::no_grad(|| model(site, x, w)));
            let losses = [(); 3].map(|()| model(site, x, w).sum(Kind::Float));
            drop(Tensor::run_backward(&[&losses[1]], &[w], true, false));
            losses.into_iter().sum::<Tensor>().backward();
        });
        assert_within(&runs, LIMIT);
    }
}

#[test]
fn code_after_the_regions_counts() {
    let _alone = alone();
    let site = fresh_site(bounded(2 * LIMIT));
    let runs = step(ROWS, |x, w| {
        let hidden = each_layer(site, x, w);
        hidden.repeat([1, 12]).sin().sum(Kind::Float).backward();
    });
    assert_within(&runs, 2 * LIMIT);
    assert!(runs.1.reported() < 2 * LIMIT - 12 * HIDDEN);
}

#[test]
fn it_goes_with_keep_and_offload() {
    let _alone = alone();
    let policy = bounded(LIMIT).keep(Keep::Matmul).offload(Offload::Disk);
    let site = fresh_site(policy);
    let runs = step(ROWS, |x, w| {
        each_layer(site, x, w).sum(Kind::Float).backward()
    });
    assert_within(&runs, LIMIT);
    assert_eq!(runs.1.replays_of("mm"), 0);
    assert!(runs.1.report.sites[0].offloaded_bytes >= DEPTH * HIDDEN);
}

#[test]
fn the_disk_takes_values_only_when_memory_is_short_and_then_saves_replays() {
    let _alone = alone();
    let train = |policy| {
        let site = fresh_site(policy);
        step(ROWS, |x, w| {
            each_layer(site, x, w).sum(Kind::Float).backward()
        })
    };
    let offloaded = |run: &Run| run.report.sites[0].offloaded_bytes;
    let (_, ample) = train(bounded(10 * LIMIT).offload(Offload::Disk));
    assert_eq!(offloaded(&ample), 0);

    // The layers' inputs alone do not fit into this.
    let limit = 16 * HIDDEN;
    let (staying, moving) = (
        train(bounded(limit)),
        train(bounded(limit).offload(Offload::Disk)),
    );
    assert_within(&staying, limit);
    assert_within(&moving, limit);
    assert!(offloaded(&moving.1) >= 8 * HIDDEN);
    assert!(moving.1.replays_of("mm") < staying.1.replays_of("mm"));
}

#[test]
fn one_that_cannot_be_met_runs_with_little_and_says_how_much() {
    let _alone = alone();
    for model in MODELS {
        let site = fresh_site(bounded(1));
        let (plain, run) = step(ROWS, |x, w| model(site, x, w).sum(Kind::Float).backward());
        assert!(run.peak < plain.peak / 5 && run.replays_of("mm") < 12 * DEPTH);
        let [warning] = &run.report.warnings[..] else {
            panic!("{}", run.report);
        };
        let least = run.report.peak.as_ref().unwrap().bytes;
        assert!(least.abs_diff(run.peak) <= HIDDEN);
        assert!(warning.contains("cannot be met") && warning.contains(&format!("({least} bytes)")));
    }
}

#[test]
fn one_that_cannot_be_met_names_a_remedy_for_what_took_the_memory() {
    let _alone = alone();
    let warning_of = |rows: i64, head: i64| {
        let site = fresh_site(bounded(1));
        let (_, run) = step(rows, |x, w| {
            let logits = each_layer(site, x, w).repeat([1, head]);
            logits.sin().sum(Kind::Float).backward();
        });
        run.report.warnings.concat()
    };
    let large_head = warning_of(ROWS, 20);
    assert!(
        large_head.contains("checkpoint the unwrapped"),
        "{large_head}"
    );
    let small_head = warning_of(ROWS, 1);
    assert!(small_head.contains("smaller batch"), "{small_head}");
    let one_row = warning_of(1, 1);
    assert!(one_row.contains("weights' gradients"), "{one_row}");
}

#[test]
fn the_report_gives_the_peak_its_parts_and_the_plain_runs() {
    let _alone = alone();
    let site = fresh_site(Policy::new());
    for (head, when) in [
        (1, "in backward, at `forward`"),
        (20, "outside the regions"),
    ] {
        let (plain, run) = step(ROWS, |x, w| {
            let loss = each_layer(site, x, w)
                .repeat([1, head])
                .sin()
                .sum(Kind::Float);
            loss.backward();
        });
        let peak = run.report.peak.as_ref().unwrap();
        assert_eq!((peak.bytes, &*peak.when), (run.peak, when));
        let parts = [
            peak.held_bytes,
            peak.replay_bytes,
            peak.gradient_bytes,
            peak.outside_bytes,
        ];
        assert_eq!(parts.iter().sum::<usize>(), peak.bytes);
        assert!(peak.held_bytes.abs_diff(DEPTH * HIDDEN) < 2 * HIDDEN);
        assert!(
            peak.plain_bytes.abs_diff(plain.peak) < plain.peak / 20,
            "{peak:?} {}",
            plain.peak
        );
        let json: serde_json::Value = serde_json::from_str(&run.report.to_json()).unwrap();
        assert_eq!(json["peak"]["bytes"], peak.bytes);
        assert!(run.report.to_string().contains("24 mm"));
    }
}

#[test]
fn a_dropped_forward_no_longer_bounds_other_threads() {
    let _alone = alone();
    let deep = |x: &Tensor| (0..20).fold(x.shallow_clone(), |x, _| work(&x));
    let under = |bytes| Policy::new().peak(Peak::Bytes(bytes));
    drop(checkpoint_with(&under(BOUNDARY as u64), || deep(&input())));
    let train = || {
        total(&checkpoint_with(&under(1 << 30), || deep(&input()))).backward();
        tch_checkpoint::last_step().sites[0].replayed_operators
    };
    assert_eq!(std::thread::scope(|it| it.spawn(train).join()).unwrap(), 0);
}

#[test]
fn with_memory_to_spare_it_takes_no_more_than_the_plain_run() {
    let _alone = alone();
    let block = |x: Tensor, w: &Tensor| {
        let mixed = x.conv1d(&w.unsqueeze(-1), None::<Tensor>, 1, 0, 1, 1);
        mixed
            .batch_norm::<Tensor>(None, None, None, None, true, 0.1, 1e-5, false)
            .relu()
    };
    for is_one_region in [true, false] {
        let site = fresh_site(Policy::new().peak(Peak::Auto));
        let (plain, run) = step(ROWS, |x, w| {
            let first = x.view([-1, WIDTH, 16]) * 1.0;
            let last = if is_one_region {
                region(site, || (0..8).fold(first, |x, _| block(x, w)))
            } else {
                site.layers(0..8)
                    .fold(first, |x, (turn, _)| turn.begin().end(block(x, w)))
            };
            last.sum(Kind::Float).backward();
        });
        assert!(run.peak <= plain.peak, "{} of {}", run.peak, plain.peak);
        assert_eq!(run.replays_of("convolution"), 0);
    }
}
