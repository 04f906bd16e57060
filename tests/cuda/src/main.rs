//! Compares checkpointed steps with plain ones on one device, and prints a Markdown table.

mod compare;
mod loss;
mod pressure;
mod tiles;

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use tch::{Cuda, Device};
use tch_checkpoint_cuda_check::{CASES, Case, RACING};

use crate::compare::{Baseline, Verdict};

const BATCH: i64 = 4;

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

/// Prints a case's rows.
fn check(case: &'static Case, device: Device) -> Vec<Verdict> {
    let baseline = match Baseline::run(case, device, BATCH) {
        Ok(baseline) => baseline,
        Err(error) => return vec![Verdict::print_failure(case.name, &error)],
    };
    let mut verdicts = Vec::new();
    for (name, scheme) in baseline.schemes() {
        verdicts.push(baseline.print_row(case.name, &name, &scheme));
    }
    verdicts
}

fn main() -> ExitCode {
    tch_checkpoint::load_cuda();
    let Arguments { device } = Arguments::parse();
    println!("| case | policy | held, MiB | plain, MiB | offloaded, MiB | replayed | result |");
    println!("| --- | --- | ---: | ---: | ---: | ---: | --- |");
    let mut verdicts: Vec<_> = CASES.iter().flat_map(|case| check(case, device)).collect();
    verdicts.extend(check(&RACING, device));
    verdicts.extend(loss::check(device));
    verdicts.extend(tiles::check(device));
    if device.is_cuda() {
        verdicts.extend(pressure::check(device));
    }
    let count = |is: fn(&Verdict) -> bool| verdicts.iter().filter(|verdict| is(verdict)).count();
    let (all, failed) = (
        verdicts.len(),
        count(|verdict| matches!(verdict, Verdict::Failed(_))),
    );
    if tch_checkpoint_dry_cuda::is_present() {
        let ran = all - failed;
        println!("\n{ran} of {all} ran on dry CUDA, which computes no value to compare.");
    } else {
        let right = count(|verdict| matches!(verdict, Verdict::Identical | Verdict::Accurate));
        let close = count(|verdict| matches!(verdict, Verdict::WithinSpread));
        println!("\n{right} of {all} are identical, or in tiles accurate, on {device:?}.");
        println!("{close} are within the spread of plain runs that differ, and {failed} failed.");
    }
    ExitCode::from(u8::from(failed > 0))
}
