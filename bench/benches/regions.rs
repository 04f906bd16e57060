//! Shows that ten times the regions take at most twelve times the user time, under each policy.
//!
//! `cargo bench --workspace --bench regions -- [PART_OF_A_NAME] [MOST_REGIONS]`
//!
//! A shared machine changes speed by a third within seconds, which is more than the growth that is
//! allowed. So one process runs all the regions while another runs a tenth of them ten times. Both
//! share one core, where they take turns every few milliseconds, and their CPU times are compared.
//!
//! The kernel's time is left out. The short runs use the same pages again and again, while the long one
//! needs new ones, which cost a virtual machine far more.

use std::env;
use std::process::{Child, Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};
use tch::{Device, Kind, Tensor};
use tch_checkpoint::__private::Site;
use tch_checkpoint::{Budget, Config, Group, Keep, Offload, Peak, Policy, set_warning_sink};
use tch_checkpoint_bench::process::user_seconds;

const CHILD: &str = "--child";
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

fn main() -> Result<ExitCode> {
    let arguments = Vec::from_iter(env::args().skip(1));
    if let [flag, name, regions, runs] = &arguments[..]
        && flag == CHILD
    {
        run_child(name, regions.parse()?, runs.parse()?)?;
        return Ok(ExitCode::SUCCESS);
    }
    let (mut most, mut part) = (100_000, "");
    for word in arguments.iter().filter(|word| !word.starts_with("--")) {
        match word.parse() {
            Ok(number) => most = number,
            Err(_) => part = word,
        }
    }

    println!("{:<20}{:>24}{:>24}", "growth up to", most / 10, most);
    let mut code = ExitCode::SUCCESS;
    for case in CASES.iter().filter(|case| case.name.contains(part)) {
        print!("{:<20}", case.name);
        for regions in [most / 10, most] {
            let (whole, tenths) = (start(case, regions, 1)?, start(case, regions / 10, 10)?);
            let seconds = seconds_of(whole)?;
            let growth = 10.0 * seconds / seconds_of(tenths)?;
            print!("{:>24}", format!("{growth:.1} x, to {seconds:.1} s"));
            if growth > MOST_GROWTH {
                print!(" (too much)");
                code = ExitCode::FAILURE;
            }
        }
        println!();
    }
    Ok(code)
}

fn start(case: &Case, regions: usize, runs: usize) -> Result<Child> {
    let mut command = Command::new("taskset");
    command.args(["--cpu-list", "0"]).arg(env::current_exe()?);
    command.args([CHILD, case.name, &regions.to_string(), &runs.to_string()]);
    let child = command.stdout(Stdio::piped()).spawn();
    child.context("cannot start taskset, which is in util-linux")
}

fn seconds_of(child: Child) -> Result<f64> {
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "a measuring process failed");
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// Prints the CPU time of so many runs.
fn run_child(name: &str, regions: usize, runs: usize) -> Result<()> {
    let case = CASES.iter().find(|case| case.name == name);
    let case = case.context("no such case")?;
    tch::set_num_threads(1);
    // Regions this small save little, of which the runtime would warn.
    set_warning_sink(|_| {});
    // The first region installs the hooks, which takes a fixed time.
    two_steps(case, 10, "warm_up")?;
    let before = user_seconds()?;
    for run in 0..runs {
        two_steps(case, regions, &format!("run{run}"))?;
    }
    println!("{}", user_seconds()? - before);
    Ok(())
}

/// A new site's first step, which checks and plans, and its second.
fn two_steps(case: &Case, regions: usize, site_name: &str) -> Result<()> {
    let site = Site::new(format!("{site_name}::here").leak(), "", &[]);
    Config::new((case.policy)(regions)).scope(|| {
        step(case, site, regions);
        step(case, site, regions);
    })?;
    Ok(())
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
