//! Time against memory: one panel for each model, and one for the key.

use std::f64::consts::TAU;
use std::path::Path;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use tch_checkpoint_examples::step::mebibytes;

use super::results::{Case, Results, Row, Side};

type Panel<'a> = DrawingArea<SVGBackend<'a>, Shift>;

const PANEL_SIZE: (u32, u32) = (330, 270);
const COLUMNS: usize = 3;
const FONT: &str = "sans-serif";
const COLORS: [(Side, RGBColor); 2] = [
    (Side::PyTorch, RGBColor(213, 94, 0)),
    (Side::Ours, RGBColor(0, 114, 178)),
];

/// A regular polygon, for the variants whose names begin with `variant`.
struct Marker {
    variant: &'static str,
    corners: u32,
    /// In parts of the angle between two corners.
    rotation: f64,
}

const MARKERS: [Marker; 7] = [
    Marker::new("plain", 16, 0.0),
    Marker::new("every layer", 4, 0.5),
    Marker::new("every second layer", 3, 0.0),
    Marker::new("keep matmul", 3, 0.5),
    Marker::new("budget", 4, 0.0),
    Marker::new("compile", 5, 0.0),
    Marker::new("", 6, 0.0),
];

impl Marker {
    const fn new(variant: &'static str, corners: u32, rotation: f64) -> Self {
        Self {
            variant,
            corners,
            rotation,
        }
    }

    fn of(row: &Row) -> Option<&'static Self> {
        // The plot shows only the plain step, and the steps that trade time for memory.
        if row.baseline != "plain" || row.variant == "switched off" {
            return None;
        }
        MARKERS
            .iter()
            .find(|marker| row.variant.starts_with(marker.variant))
    }

    fn shape(&self, color: RGBColor) -> Polygon<(i32, i32)> {
        let radius = 5.0 + 9.0 / f64::from(self.corners);
        let corner = |index| {
            let angle = TAU * (f64::from(index) + self.rotation) / f64::from(self.corners);
            let (x, y) = (radius * angle.sin(), -radius * angle.cos());
            (x.round() as i32, y.round() as i32)
        };
        Polygon::new(
            Vec::from_iter((0..self.corners).map(corner)),
            color.mix(0.85),
        )
    }
}

pub(super) fn draw(results: &Results, file: &Path) -> Result<()> {
    let has_points = |case: &&Case| marked(case).count() > 1;
    let cases: Vec<_> = results.cases.iter().filter(has_points).collect();
    let count = cases.len() + 1;
    let (rows, columns) = (count.div_ceil(COLUMNS), count.min(COLUMNS));
    let size = (PANEL_SIZE.0 * columns as u32, PANEL_SIZE.1 * rows as u32);
    let page = SVGBackend::new(file, size).into_drawing_area();
    page.fill(&WHITE)?;
    let panels = page.split_evenly((rows, columns));
    for (panel, case) in panels.iter().zip(&cases) {
        draw_case(panel, case)?;
    }
    draw_key(&panels[cases.len()], &cases)?;
    Ok(page.present()?)
}

fn marked(case: &Case) -> impl Iterator<Item = (&Row, &'static Marker)> {
    let rows = case.rows.iter();
    rows.filter_map(|row| Some((row, Marker::of(row)?)))
}

fn point(row: &Row) -> (f64, f64) {
    (mebibytes(row.activation_peak), row.relative_time.median)
}

fn draw_case(panel: &Panel<'_>, case: &Case) -> Result<()> {
    let points = || marked(case).map(|(row, _)| point(row));
    let widest = points().map(|(peak, _)| peak).fold(0.0, f64::max);
    let fastest = points().map(|(_, time)| time).fold(1.0, f64::min);
    let slowest = points().map(|(_, time)| time).fold(1.1, f64::max);
    let margin = 0.1 * (slowest - fastest);
    let mut chart = ChartBuilder::on(panel)
        .caption(&case.name, (FONT, 20))
        .margin(12)
        .x_label_area_size(38)
        .y_label_area_size(56)
        .build_cartesian_2d(0.0..1.08 * widest, fastest - margin..slowest + margin)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.08))
        .x_labels(5)
        .y_labels(6)
        .label_style((FONT, 15))
        .x_desc("activation peak, MiB")
        .y_desc("time, relative to plain")
        .draw()?;
    for (side, color) in COLORS {
        let rows = marked(case).filter(|(row, _)| row.side == side);
        let dots = rows.map(|(row, marker)| EmptyElement::at(point(row)) + marker.shape(color));
        chart.draw_series(dots)?;
    }
    Ok(())
}

fn draw_key(panel: &Panel<'_>, cases: &[&Case]) -> Result<()> {
    let mut lines = (0..).map(|line| EmptyElement::at((80, 36 + 24 * line)));
    for ((side, color), line) in COLORS.into_iter().zip(&mut lines) {
        let style = (FONT, 18).into_font().color(&color);
        panel.draw(&(line + Text::new(side.to_string(), (-6, -7), style)))?;
    }
    let is_used = |marker: &&Marker| {
        let mut used = cases.iter().flat_map(|case| marked(case));
        used.any(|(_, used)| used.variant == marker.variant)
    };
    for (marker, line) in MARKERS.iter().filter(is_used).zip(lines) {
        let name = match marker.variant {
            "" => "another policy",
            name => name,
        };
        let shape = marker.shape(RGBColor(90, 90, 90));
        panel.draw(&(line + shape + Text::new(name, (16, -6), (FONT, 17))))?;
    }
    Ok(())
}
