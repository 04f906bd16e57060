//! From the driver's samples to a table, verdicts, JSON and a plot.

mod estimate;
mod plot;
mod results;
mod table;
mod targets;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use results::{Results, Side};

/// Writes the report beside the samples. Fails if one of our steps differed from the plain run.
pub(crate) fn write(folder: &Path) -> Result<()> {
    let file = folder.join("samples.json");
    let cannot_read = || format!("cannot read {}", file.display());
    let samples = fs::read_to_string(&file).with_context(cannot_read)?;
    let mut results: Results = serde_json::from_str(&samples).with_context(cannot_read)?;
    results.summarize();
    let mut verdicts = Vec::new();
    // The targets are about a real device's time, which dry CUDA does not have.
    if !results.dry {
        for case in &results.cases {
            verdicts.extend(targets::judge(case));
        }
    }

    let markdown = table::render(&results, &verdicts);
    print!("{markdown}");
    fs::write(folder.join("results.md"), markdown)?;
    let json = json!({ "setting": results.setting, "cases": results.cases, "verdicts": verdicts });
    fs::write(folder.join("results.json"), format!("{json:#}\n"))?;
    plot::draw(&results, &folder.join("results.svg"))?;
    eprintln!("Wrote results.md, .json and .svg to {}", folder.display());

    for case in &results.cases {
        for row in case.rows.iter().filter(|row| row.side == Side::Ours) {
            let (case, variant) = (&case.name, &row.variant);
            let differs = row.identical == Some(false);
            ensure!(
                !differs,
                "{case}, {variant}: not identical to the plain run"
            );
        }
    }
    Ok(())
}
