//! The report as text, with a verdict for each row.

use std::collections::BTreeSet;
use std::io::Write;

use anyhow::Result;
use tabwriter::TabWriter;

use super::figures::{figure, interval, spread};
use super::results::{BurstCpu, Comparison, Limit, Report, Verdict};

/// Programs that take less of a pod's CPU time than this under every side are summed up.
const LEAST_SHARE: f64 = 0.005;

fn verdict(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Short => "SHORT",
        Verdict::Reached => "reached",
        Verdict::Goal => "goal",
        Verdict::Worse => "WORSE",
        Verdict::NoWorse => "no worse",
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
        format!("{}x\t{}x", target.floor, target.goal)
    });
    format!(
        "{row}\t{work}\t{}\t{unit}\t{}\t{}\t{}\t{:.2}x\t{}\t{target}\t{}",
        comparison.ours.samples.len(),
        spread(&comparison.ours),
        comparison.against.title(),
        spread(&comparison.theirs),
        ratio.value,
        interval(ratio),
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

/// A line for each program, with a column for each side.
fn burst_cpu(sides: &[BurstCpu]) -> Vec<String> {
    let named = BTreeSet::from_iter(sides.iter().flat_map(|side| {
        let least = LEAST_SHARE * side.programs.values().sum::<f64>();
        let large = side.programs.iter().filter(move |entry| *entry.1 >= least);
        large.map(|entry| entry.0.as_str())
    }));
    let line = |title: &str, counts: &dyn Fn(&str) -> bool| {
        sides.iter().fold(title.to_owned(), |line, side| {
            let times = side.programs.iter().filter(|entry| counts(entry.0));
            let sum = times.fold(0.0, |sum, entry| sum + entry.1);
            format!("{line}\t{}", figure(sum))
        })
    };
    let mut lines = Vec::from_iter(named.iter().map(|&name| line(name, &|it| it == name)));
    if !sides.is_empty() {
        lines.push(line("(others)", &|it| !named.contains(it)));
        lines.push(line("(all)", &|_| true));
    }
    lines
}

pub fn render(report: &Report) -> Result<String> {
    let mut text = TabWriter::new(Vec::new());
    for (name, fact) in &report.machine {
        writeln!(text, "{name}\t{fact}")?;
    }
    let sides = Vec::from_iter(report.burst_cpu.iter().map(|cpu| cpu.side.title()));
    let cpu_heading = format!("CPU for one pod of a burst, in ms\t{}", sides.join("\t"));
    let tables: [(_, Vec<_>); 3] = [
        (
            "Row\tWork\tn\tUnit\tp50\tp99\tAgainst\tp50\tp99\tRatio\t95%\tFloor\tGoal\tResult",
            report.comparisons.iter().map(comparison).collect(),
        ),
        (
            "Row\tWork\tn\tUnit\tp50\tp99\tAt most\tResult",
            report.limits.iter().map(limit).collect(),
        ),
        (&cpu_heading, burst_cpu(&report.burst_cpu)),
    ];
    for (heading, lines) in tables.iter().filter(|table| !table.1.is_empty()) {
        writeln!(text, "\n{heading}\n{}", lines.join("\n"))?;
    }
    Ok(String::from_utf8(text.into_inner()?)?)
}
