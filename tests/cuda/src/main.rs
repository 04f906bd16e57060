//! Compares checkpointed steps with plain ones on one device, and prints a Markdown table.

mod cases;
mod compare;
mod switches;

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use tch::{Cuda, Device};
use tch_checkpoint::{Budget, Group, Keep, Offload, Policy};
use tch_checkpoint_examples::step::mebibytes;

use crate::cases::CASES;
use crate::compare::{Baseline, Verdict};

/// Compares checkpointed steps with plain ones, bit for bit.
#[derive(Parser)]
struct Arguments {
    /// cpu, cuda or cuda:N
    #[arg(long, default_value = "cuda", value_parser = parse_device)]
    device: Device,
}

fn parse_device(text: &str) -> Result<Device> {
    let index = match text {
        "cpu" => return Ok(Device::Cpu),
        "cuda" => Some(0),
        _ => text
            .strip_prefix("cuda:")
            .and_then(|index| index.parse().ok()),
    };
    let index: u16 = index.context("expected cpu, cuda or cuda:N")?;
    let count = Cuda::device_count();
    ensure!(
        i64::from(index) < count,
        "libtorch finds {count} CUDA devices"
    );
    Ok(Device::Cuda(index.into()))
}

fn policies(device: Device) -> Vec<(String, Policy)> {
    let mut policies = vec![
        ("every layer".to_owned(), Policy::new()),
        ("keep matmul".to_owned(), Policy::new().keep(Keep::Matmul)),
        (
            "groups of 2".to_owned(),
            Policy::new().group(Group::Layers(2)),
        ),
        (
            "budget 50%".to_owned(),
            Policy::new().budget(Budget::Percent(50.0)),
        ),
    ];
    let host = device.is_cuda().then_some(("host", Offload::Host));
    for (name, place) in host.into_iter().chain([("disk", Offload::Disk)]) {
        let offload = Policy::new().offload(place);
        policies.push((format!("offload to {name}"), offload.clone()));
        policies.push((format!("swap to {name}"), offload.keep(Keep::All)));
    }
    policies
}

fn main() -> Result<ExitCode> {
    tch_checkpoint::load_cuda();
    let Arguments { device } = Arguments::parse();
    switches::choose_repeatable_kernels();
    println!("| case | policy | held, MiB | plain, MiB | offloaded, MiB | replayed | result |");
    println!("| --- | --- | ---: | ---: | ---: | ---: | --- |");
    let mut verdicts = Vec::new();
    for case in &CASES {
        let baseline = Baseline::run(case, device)?;
        for (name, policy) in policies(device) {
            let row = baseline.compare(&policy);
            let [held, plain, offloaded] =
                [row.held, baseline.held(), row.offloaded].map(mebibytes);
            println!(
                "| {} | {name} | {held:.2} | {plain:.2} | {offloaded:.2} | {} | {} |",
                case.name, row.replayed, row.verdict
            );
            verdicts.push(row.verdict);
        }
    }
    let identical = verdicts
        .iter()
        .filter(|verdict| matches!(verdict, Verdict::Identical))
        .count();
    println!(
        "\n{identical} of {} are identical on {device:?}.",
        verdicts.len()
    );
    let has_failed = verdicts
        .iter()
        .any(|verdict| matches!(verdict, Verdict::Failed(_)));
    Ok(ExitCode::from(u8::from(has_failed)))
}
