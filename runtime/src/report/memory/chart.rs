//! A chart of the memory in use over a step.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use plotters::prelude::*;
use tch::TchError;

use super::meter::Meter;

/// This is shorter than most operators on a CPU, and the sampling still takes no notable time.
const INTERVAL: Duration = Duration::from_micros(500);
/// This is about two points for each pixel of the chart's width.
const MOST_POINTS: usize = 1500;

/// Runs `step`, and returns an SVG of the bytes that tensors took on `device` meanwhile.
///
/// Each point is the peak since the one before, so no spike is missed. It resets the peak of any
/// [`Meter`].
pub fn chart(device: tch::Device, step: impl FnOnce()) -> Result<String, TchError> {
    let meter = Meter::f_start(device)?;
    let (running, finished) = mpsc::channel::<()>();
    let points = std::thread::scope(|scope| {
        let sampler = scope.spawn(move || sample(&meter, &finished));
        // Owned by this closure, so that a panic in the step stops the sampler too.
        let running = running;
        step();
        drop(running);
        sampler.join().unwrap_or_default()
    });
    draw(&points).map_err(|error| TchError::Convert(error.to_string()))
}

/// Milliseconds and mebibytes, until the other end of `finished` is dropped.
fn sample(meter: &Meter, finished: &mpsc::Receiver<()>) -> Vec<(f64, f64)> {
    let start = Instant::now();
    let mut points = vec![(0.0, 0.0)];
    let mut is_running = true;
    while is_running {
        is_running = finished.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout);
        points.push((
            start.elapsed().as_secs_f64() * 1e3,
            meter.peak() as f64 / f64::from(1 << 20),
        ));
        meter.device.reset_peak().ok();
    }
    let highest = |run: &[(f64, f64)]| {
        run.iter()
            .copied()
            .max_by(|one, other| one.1.total_cmp(&other.1))
    };
    points
        .chunks(points.len().div_ceil(MOST_POINTS))
        .filter_map(highest)
        .collect()
}

fn draw(points: &[(f64, f64)]) -> Result<String, Box<dyn std::error::Error>> {
    let (end, peak) = points.iter().fold((1e-3_f64, 0_f64), |(end, peak), point| {
        (end.max(point.0), peak.max(point.1))
    });
    let mut svg = String::new();
    let area = SVGBackend::with_string(&mut svg, (800, 400)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .caption(
            format!("Memory over the step (peak {peak:.1} MiB)"),
            ("sans-serif", 20),
        )
        .margin(16)
        .x_label_area_size(44)
        .y_label_area_size(64)
        .build_cartesian_2d(0.0..end, 0.0..peak.max(1e-3) * 1.05)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .x_desc("time, ms")
        .y_desc("MiB above the start")
        .label_style(("sans-serif", 15))
        .draw()?;
    chart.draw_series(
        AreaSeries::new(points.iter().copied(), 0.0, BLUE.mix(0.2)).border_style(BLUE),
    )?;
    area.present()?;
    drop(chart);
    drop(area);
    Ok(svg)
}
