//! The results, in each form that a run saves.

mod chart;
mod figures;
mod markdown;
mod results;
mod table;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

pub use self::results::{BurstCpu, Comparison, Limit, Report};

/// Prints the table, and saves every form.
pub fn publish(report: &Report, folder: &Path) -> Result<()> {
    let table = table::render(report)?;
    print!("\n{table}");
    let forms = [
        ("report.txt", table),
        ("report.md", markdown::render(report)),
        ("report.json", serde_json::to_string_pretty(report)? + "\n"),
        ("chart.svg", chart::render(report)),
    ];
    for (name, content) in &forms {
        let path = folder.join(name);
        fs::write(&path, content).with_context(|| format!("write {path:?}"))?;
    }
    let names = forms.map(|form| form.0).join(", ");
    eprintln!("\nSaved in {}: {names}", folder.display());
    Ok(())
}
