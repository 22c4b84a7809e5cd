//! The report as text.

use std::io::Write;

use anyhow::Result;
use tabwriter::TabWriter;

use super::{Comparison, Limit, Report, Spread, Verdict};

/// With about three significant digits.
fn figure(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0]
        .iter()
        .filter(|&&step| value.abs() < step)
        .count();
    format!("{value:.decimals$}")
}

fn spread(spread: &Spread) -> String {
    format!("{}\t{}", figure(spread.p50), figure(spread.p99))
}

fn verdict(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Short => "SHORT",
        Verdict::Reached => "reached",
        Verdict::Goal => "goal",
    }
}

fn comparison(comparison: &Comparison) -> String {
    let Comparison {
        row,
        work,
        unit,
        ratio,
        ..
    } = comparison;
    let target = comparison.target.map_or("-\t-".into(), |target| {
        format!("{}x\t{}x", target.must_reach, target.goal)
    });
    format!(
        "{row}\t{work}\t{}\t{unit}\t{}\t{}\t{}\t{:.2}x\t{:.2}-{:.2}\t{target}\t{}",
        comparison.ours.samples.len(),
        spread(&comparison.ours),
        comparison.against.title(),
        spread(&comparison.theirs),
        ratio.value,
        ratio.low,
        ratio.high,
        comparison.verdict.map_or("-", verdict),
    )
}

fn limit(limit: &Limit) -> String {
    let Limit {
        row,
        work,
        unit,
        ours,
        at_most,
        ..
    } = limit;
    let samples = ours.samples.len();
    format!(
        "{row}\t{work}\t{samples}\t{unit}\t{}\t{at_most}\t{}",
        spread(ours),
        verdict(limit.verdict)
    )
}

pub fn render(report: &Report) -> Result<String> {
    let mut text = TabWriter::new(Vec::new());
    for (name, fact) in &report.machine {
        writeln!(text, "{name}\t{fact}")?;
    }
    let tables: [(_, Vec<_>); 2] = [
        (
            "Row\tWork\tn\tUnit\tp50\tp99\tAgainst\tp50\tp99\tRatio\t95%\tMust\tGoal\tResult",
            report.comparisons.iter().map(comparison).collect(),
        ),
        (
            "Row\tWork\tn\tUnit\tp50\tp99\tAt most\tResult",
            report.limits.iter().map(limit).collect(),
        ),
    ];
    for (heading, lines) in tables.iter().filter(|table| !table.1.is_empty()) {
        writeln!(text, "\n{heading}\n{}", lines.join("\n"))?;
    }
    Ok(String::from_utf8(text.into_inner()?)?)
}
