//! Time against memory, one panel for each model.

use std::path::Path;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use tch_checkpoint_examples::step::mebibytes;

use super::results::{Case, Results, Row, Side};

const PANEL: (u32, u32) = (480, 340);
const FONT: &str = "sans-serif";
const COLORS: [(Side, RGBColor); 2] = [
    (Side::PyTorch, RGBColor(213, 94, 0)),
    (Side::Ours, RGBColor(0, 114, 178)),
];

pub(super) fn draw(results: &Results, file: &Path) -> Result<()> {
    let has_points = |case: &&Case| case.rows.iter().any(is_plotted);
    let cases: Vec<_> = results.cases.iter().filter(has_points).collect();
    let columns = cases.len().clamp(1, 2);
    let rows = cases.len().div_ceil(columns).max(1);
    let size = (PANEL.0 * columns as u32, PANEL.1 * rows as u32);
    let page = SVGBackend::new(file, size).into_drawing_area();
    page.fill(&WHITE)?;
    for (panel, case) in page.split_evenly((rows, columns)).iter().zip(cases) {
        draw_case(panel, case)?;
    }
    Ok(page.present()?)
}

/// A training step that trades time for memory, or the plain one that it is measured against.
fn is_plotted(row: &Row) -> bool {
    row.baseline == "plain" && row.variant != "switched off"
}

fn point(row: &Row) -> (f64, f64) {
    (mebibytes(row.activation_peak), row.relative_time.median)
}

fn draw_case(panel: &DrawingArea<SVGBackend, Shift>, case: &Case) -> Result<()> {
    let rows = || case.rows.iter().filter(|row| is_plotted(row));
    let widest = rows().map(|row| point(row).0).fold(0.0, f64::max);
    let fastest = rows().map(|row| point(row).1).fold(1.0, f64::min);
    let slowest = rows().map(|row| point(row).1).fold(1.1, f64::max);
    let margin = 0.1 * (slowest - fastest);
    let mut chart = ChartBuilder::on(panel)
        .caption(&case.name, (FONT, 20))
        .margin(12)
        .x_label_area_size(40)
        .y_label_area_size(52)
        .build_cartesian_2d(0.0..1.15 * widest, fastest - margin..slowest + margin)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.08))
        .x_labels(6)
        .y_labels(6)
        .label_style((FONT, 14))
        .x_desc("activation peak, MiB")
        .y_desc("step time, relative to plain")
        .draw()?;
    for (side, color) in COLORS {
        // The sides often share a peak, so their labels go on opposite sides of the dot.
        let offset = if side == Side::Ours { (5, 4) } else { (5, -13) };
        let dots = rows().filter(|row| row.side == side).map(|row| {
            let label = row.variant.split(" at the peak").next().unwrap_or_default();
            let style = (FONT, 13).into_font().color(&color);
            EmptyElement::at(point(row))
                + Circle::new((0, 0), 4, color.filled())
                + Text::new(label.to_owned(), offset, style)
        });
        let series = chart.draw_series(dots)?.label(side.to_string());
        series.legend(move |(x, y)| Circle::new((x + 10, y), 4, color.filled()));
    }
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::UpperRight);
    Ok(legend.label_font((FONT, 14)).draw()?)
}
