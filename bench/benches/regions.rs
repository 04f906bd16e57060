//! Shows that ten times the regions take at most twelve times the time, under each policy.
//!
//! `cargo bench --workspace --bench regions -- [PART_OF_A_NAME] [MOST_REGIONS]`

use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use tch::{Device, Kind, Tensor};
use tch_checkpoint::__private::Site;
use tch_checkpoint::{Budget, Config, Group, Keep, Offload, Peak, Policy};

const MOST_GROWTH: f64 = 12.0;
/// The least that offloading moves, in floats.
const OFFLOADED_WIDTH: i64 = 4096;

struct Case {
    name: &'static str,
    policy: fn(regions: usize) -> Policy,
    width: i64,
    /// Whether the model keeps each layer's output, as for hidden states.
    collects: bool,
}

impl Case {
    const fn new(name: &'static str, policy: fn(usize) -> Policy) -> Self {
        Self {
            name,
            policy,
            width: 16,
            collects: false,
        }
    }
}

const CASES: [Case; 11] = [
    Case::new("default", |_| Policy::new()),
    Case::new("every = 2", |_| Policy::new().every(2)),
    Case::new("first = half", |regions| Policy::new().first(regions / 2)),
    Case::new("group = 4", |_| Policy::new().group(Group::Layers(4))),
    Case::new("group = sqrt", |_| Policy::new().group(Group::Sqrt)),
    Case::new("keep = sin", |_| {
        Policy::new().keep(Keep::Operators(vec!["sin".into()]))
    }),
    Case::new("budget = 75%", |_| {
        Policy::new().budget(Budget::Percent(75.0))
    }),
    Case::new("budget in bytes", |regions| {
        Policy::new().budget(Budget::Bytes(80 * regions as u64))
    }),
    Case::new("peak", |regions| {
        Policy::new().peak(Peak::Bytes(32 * regions as u64))
    }),
    Case {
        width: OFFLOADED_WIDTH,
        ..Case::new("offload = disk", |_| Policy::new().offload(Offload::Disk))
    },
    Case {
        width: OFFLOADED_WIDTH,
        collects: true,
        ..Case::new("offload, collected", |_| {
            Policy::new().offload(Offload::Disk)
        })
    },
];

fn main() -> ExitCode {
    let arguments = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with("--"));
    let (numbers, names): (Vec<_>, Vec<_>) =
        arguments.partition(|word| word.parse::<usize>().is_ok());
    let most = numbers
        .first()
        .and_then(|word| word.parse().ok())
        .unwrap_or(100_000);
    let sizes = [most / 100, most / 10, most];
    tch::set_num_threads(1);

    println!(
        "{:<20}{:>10}{:>10}{:>10}  growth",
        "regions", sizes[0], sizes[1], sizes[2]
    );
    let mut is_linear = true;
    for case in &CASES {
        if !names.iter().all(|name| case.name.contains(name)) {
            continue;
        }
        let mut rounds = Vec::from_iter((0..3).map(|_| beside_a_tenth(case, sizes[1])));
        let growth_of = |(tenth, whole): (Duration, Duration)| whole.div_duration_f64(tenth);
        rounds.sort_by(|one, other| growth_of(*one).total_cmp(&growth_of(*other)));
        let ((small, _), (medium, large)) = (rounds[1], beside_a_tenth(case, sizes[2]));
        let growth = [rounds[1], (medium, large)].map(growth_of);
        let is_met = growth.iter().all(|growth| *growth <= MOST_GROWTH);
        println!(
            "{:<20}{small:>10.1?}{medium:>10.1?}{large:>10.1?}  {:.1} x, {:.1} x{}",
            case.name,
            growth[0],
            growth[1],
            if is_met { "" } else { "  too much" }
        );
        is_linear &= is_met;
    }
    if is_linear {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

/// The times of a tenth of the regions and of all. The short runs come before and after the long
/// one, since the machine's speed drifts.
fn beside_a_tenth(case: &Case, regions: usize) -> (Duration, Duration) {
    let tenths = || -> Duration { (0..3).map(|_| two_steps(case, regions / 10)).sum() };
    let (before, whole, after) = (tenths(), two_steps(case, regions), tenths());
    ((before + after) / 6, whole)
}

/// A new site's first step, which checks and plans, and its second.
fn two_steps(case: &Case, regions: usize) -> Duration {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    let function = format!("run{}::here", RUNS.fetch_add(1, Ordering::Relaxed));
    let site = Site::new(function.leak(), "", &[]);
    let start = Instant::now();
    let steps = || (0..2).for_each(|_| step(case, site, regions));
    Config::new((case.policy)(regions)).scope(steps).unwrap();
    start.elapsed()
}

fn step(case: &Case, site: Site, regions: usize) {
    let x = Tensor::ones([case.width], (Kind::Float, Device::Cpu)).set_requires_grad(true);
    let (mut hidden, mut outputs) = (&x * 1.0, Vec::new());
    for (turn, _) in site.layers(0..regions) {
        hidden = turn.begin().end(hidden.sin().cos());
        if case.collects {
            outputs.push(hidden.shallow_clone());
        }
    }
    hidden.sum(Kind::Float).backward();
}
