//! The figures without their targets, as the tables of docs/performance.md.

use super::figures::{interval, spread};
use super::results::{Comparison, Limit, Report};
use crate::rows::Rank;

const COMPARISONS: &str = "Work\tUnit\tp50\tp99\tAgainst\tp50\tp99\tRatio\t95%";

fn comparison(comparison: &Comparison) -> String {
    format!(
        "{}\t{}\t{}\t{}\t{}\t**{:.2}x**\t{}",
        comparison.work,
        comparison.unit,
        spread(&comparison.ours),
        comparison.against.title(),
        spread(&comparison.theirs),
        comparison.ratio.value,
        interval(&comparison.ratio),
    )
}

fn limit(limit: &Limit) -> String {
    format!("{}\t{}\t{}", limit.work, limit.unit, spread(&limit.ours))
}

/// Takes lines whose cells have tabs between them.
fn table(heading: &str, lines: &[String]) -> String {
    let rule = vec!["---"; heading.split('\t').count()].join("\t");
    [heading.to_owned(), rule]
        .iter()
        .chain(lines)
        .map(|line| format!("| {} |\n", line.replace('\t', " | ")))
        .collect()
}

pub fn render(report: &Report) -> String {
    let comparisons = [Rank::Headline, Rank::Usual, Rank::Added].map(|rank| {
        let rows = report.comparisons.iter().filter(|it| it.rank == rank);
        (COMPARISONS, Vec::from_iter(rows.map(comparison)))
    });
    let limits = Vec::from_iter(report.limits.iter().map(limit));
    let tables = comparisons
        .into_iter()
        .chain([("Work\tUnit\tp50\tp99", limits)])
        .filter(|(_, lines)| !lines.is_empty())
        .map(|(heading, lines)| table(heading, &lines));
    Vec::from_iter(tables).join("\n")
}
