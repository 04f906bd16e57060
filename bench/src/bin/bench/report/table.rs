//! The report as Markdown.

use comfy_table::Table;
use comfy_table::presets::ASCII_MARKDOWN;
use tch_checkpoint_examples::step::mebibytes;

use super::results::{Case, Results, Row};
use super::targets::Verdict;

pub(super) fn render(results: &Results, verdicts: &[Verdict]) -> String {
    let mut sections = vec![results.setting.clone()];
    sections.extend(results.cases.iter().flat_map(case_sections));
    if !verdicts.is_empty() {
        let header = ["model", "variant", "target", "figure", "at most", "verdict"];
        sections.push("## Targets".to_owned());
        sections.push(table(header, verdicts.iter().map(verdict_cells)));
    }
    sections.join("\n\n") + "\n"
}

fn case_sections(case: &Case) -> Vec<String> {
    let header = [
        "side",
        "variant",
        "step, ms",
        "relative",
        "activation peak, MiB",
        "total peak, MiB",
        "identical",
    ];
    let title = format!("## {}: {}", case.name, case.description);
    let rows = table(header, case.rows.iter().map(row_cells));
    [vec![title, rows], case.notes.clone()].concat()
}

fn row_cells(row: &Row) -> [String; 7] {
    let identical = row.identical.map(|same| if same { "yes" } else { "no" });
    [
        row.side.to_string(),
        row.variant.clone(),
        row.time.times(1e3).show(1),
        row.relative_time.show(3),
        format!("{:.2}", mebibytes(row.activation_peak)),
        format!("{:.2}", mebibytes(row.total_peak)),
        identical.unwrap_or("").to_owned(),
    ]
}

fn verdict_cells(verdict: &Verdict) -> [String; 6] {
    let word = if verdict.met { "met" } else { "MISSED" };
    let doubt = if verdict.within_noise {
        ", within noise"
    } else {
        ""
    };
    [
        verdict.case.clone(),
        verdict.variant.clone(),
        verdict.target.clone(),
        verdict.figure.show(2),
        verdict.limit.show(2),
        format!("{word}{doubt}"),
    ]
}

fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(ASCII_MARKDOWN).set_header(header);
    table.add_rows(rows).to_string()
}
