//! The results, as one value that the table, the JSON and the chart all show.

mod chart;
mod table;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Serialize, Serializer};

use crate::limits::LimitRow;
use crate::rows::{Row, Side, Target};
use crate::stats::{Ratio, median, percentile};
use crate::work::Samples;

#[derive(Serialize)]
pub struct Report {
    #[serde(serialize_with = "as_map")]
    pub machine: Vec<(&'static str, String)>,
    pub comparisons: Vec<Comparison>,
    pub limits: Vec<Limit>,
}

fn as_map<S: Serializer>(facts: &[(&str, String)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(facts.iter().map(|(name, fact)| (name, fact)))
}

#[derive(Serialize)]
pub struct Spread {
    p50: f64,
    /// What 99 samples in 100 are better than: the low end, for a rate.
    p99: f64,
    samples: Vec<f64>,
}

impl Spread {
    fn new(samples: Vec<f64>, more_is_better: bool) -> Self {
        let p99 = percentile(&samples, if more_is_better { 0.01 } else { 0.99 });
        Self {
            p50: median(&samples),
            p99,
            samples,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Verdict {
    Short,
    Reached,
    Goal,
}

/// cdi-shim beside one other side.
#[derive(Serialize)]
pub struct Comparison {
    row: &'static str,
    work: String,
    unit: &'static str,
    against: Side,
    ours: Spread,
    theirs: Spread,
    /// How many times better cdi-shim is.
    ratio: Ratio,
    target: Option<Target>,
    verdict: Option<Verdict>,
}

impl Comparison {
    pub fn new(row: &Row, samples: &Samples) -> Self {
        Self::of_values(
            row,
            samples.of(Side::Ours, row.metric),
            samples.of(row.against, row.metric),
        )
    }

    fn of_values(row: &Row, ours: Vec<f64>, theirs: Vec<f64>) -> Self {
        let (_, title, unit) = row.metric.describe();
        let more_is_better = row.metric.more_is_better();
        let ratio = match more_is_better {
            true => Ratio::of_medians(&ours, &theirs),
            false => Ratio::of_medians(&theirs, &ours),
        };
        let verdict = row.target.map(|target| match ratio.value {
            value if value >= target.goal => Verdict::Goal,
            value if value >= target.must_reach => Verdict::Reached,
            _ => Verdict::Short,
        });
        Self {
            row: row.name,
            work: format!("{title}; {}", row.setup.title()),
            unit,
            against: row.against,
            ours: Spread::new(ours, more_is_better),
            theirs: Spread::new(theirs, more_is_better),
            ratio,
            target: row.target,
            verdict,
        }
    }
}

/// A figure of cdi-shim's alone, whose median must not pass a limit.
#[derive(Serialize)]
pub struct Limit {
    row: &'static str,
    work: &'static str,
    unit: &'static str,
    ours: Spread,
    at_most: f64,
    verdict: Verdict,
}

impl Limit {
    pub fn new(row: &LimitRow, samples: Vec<f64>) -> Self {
        let ours = Spread::new(samples, false);
        let verdict = if ours.p50 <= row.at_most {
            Verdict::Reached
        } else {
            Verdict::Short
        };
        Self {
            row: row.name,
            work: row.title,
            unit: row.unit,
            ours,
            at_most: row.at_most,
            verdict,
        }
    }
}

impl Report {
    /// Prints the table, and saves all three forms.
    pub fn publish(&self, folder: &Path) -> Result<()> {
        let table = table::render(self)?;
        print!("\n{table}");
        let json = serde_json::to_string_pretty(self)? + "\n";
        for (name, content) in [
            ("report.txt", table),
            ("report.json", json),
            ("chart.svg", chart::render(self)),
        ] {
            let path = folder.join(name);
            fs::write(&path, content).with_context(|| format!("write {path:?}"))?;
        }
        eprintln!(
            "\nreport.txt, report.json and chart.svg are in {}",
            folder.display()
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rows::ROWS;

    fn compare(name: &str, ours: f64, theirs: f64) -> (f64, Option<Verdict>) {
        let row = ROWS.iter().find(|row| row.name == name).unwrap();
        let comparison = Comparison::of_values(row, vec![ours], vec![theirs]);
        (comparison.ratio.value, comparison.verdict)
    }

    #[test]
    fn a_ratio_above_one_always_favours_cdi_shim() {
        assert_eq!(compare("start", 40.0, 100.0), (2.5, Some(Verdict::Reached)));
        assert_eq!(compare("start", 100.0, 40.0), (0.4, Some(Verdict::Short)));
        assert_eq!(
            compare("burst-rate", 100.0, 40.0),
            (2.5, Some(Verdict::Goal))
        );
        assert_eq!(compare("start-crun", 40.0, 100.0), (2.5, None));
    }
}
