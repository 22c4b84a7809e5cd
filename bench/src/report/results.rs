//! The results, as one value that the tables, the JSON and the chart all show.

use serde::{Serialize, Serializer};

use crate::limits::LimitRow;
use crate::metric::{Metric, Samples};
use crate::profile::CpuTimes;
use crate::rows::{Rank, Row, Target};
use crate::setup::Setup;
use crate::side::Side;
use crate::stats::{Ratio, median, percentile};

#[derive(Default, Serialize)]
pub struct Report {
    #[serde(serialize_with = "as_map")]
    pub machine: Vec<(&'static str, String)>,
    pub comparisons: Vec<Comparison>,
    pub limits: Vec<Limit>,
    pub burst_cpu: Vec<BurstCpu>,
}

/// The CPU time that one pod of a burst takes under one side.
#[derive(Serialize)]
pub struct BurstCpu {
    pub side: Side,
    pub programs: CpuTimes,
}

fn as_map<S: Serializer>(facts: &[(&str, String)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(facts.iter().map(|(name, fact)| (name, fact)))
}

#[derive(Serialize)]
pub struct Spread {
    pub p50: f64,
    /// What 99 samples in 100 are better than: the low end, for a rate.
    pub p99: f64,
    pub samples: Vec<f64>,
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
pub enum Verdict {
    Short,
    Reached,
    Goal,
    /// The whole interval favours the other build.
    Worse,
    NoWorse,
}

/// cdi-shim beside one other side.
#[derive(Serialize)]
pub struct Comparison {
    pub row: &'static str,
    pub work: String,
    pub unit: &'static str,
    pub against: Side,
    pub rank: Rank,
    #[serde(skip)]
    pub metric: Metric,
    #[serde(skip)]
    pub setup: Setup,
    pub ours: Spread,
    pub theirs: Spread,
    /// How many times better cdi-shim is.
    pub ratio: Ratio,
    pub target: Option<Target>,
    pub verdict: Option<Verdict>,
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
        let verdict = match row.target {
            Some(target) if ratio.value >= target.goal => Some(Verdict::Goal),
            Some(target) if ratio.value >= target.floor => Some(Verdict::Reached),
            Some(_) => Some(Verdict::Short),
            None if row.against != Side::OtherBuild => None,
            None if ratio.high < 1.0 => Some(Verdict::Worse),
            None => Some(Verdict::NoWorse),
        };
        Self {
            row: row.name,
            work: format!("{title}; {}", row.setup.title()),
            unit,
            against: row.against,
            rank: row.rank,
            metric: row.metric,
            setup: row.setup,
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
    pub row: &'static str,
    pub work: &'static str,
    pub unit: &'static str,
    pub ours: Spread,
    pub at_most: f64,
    pub verdict: Verdict,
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rows::{ROWS, comparisons};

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
            compare("burst-rate", 120.0, 40.0),
            (3.0, Some(Verdict::Goal))
        );
        assert_eq!(compare("start-crun", 40.0, 100.0), (2.5, None));
    }

    #[test]
    fn a_row_is_worse_than_another_build_only_beyond_its_interval() {
        let row = comparisons(&ROWS[..1], &[Side::OtherBuild], true)[1];
        let verdict =
            |ours: [f64; 5]| Comparison::of_values(&row, ours.into(), vec![50.0; 5]).verdict;
        assert_eq!(
            verdict([55.0, 56.0, 54.0, 57.0, 53.0]),
            Some(Verdict::Worse)
        );
        assert_eq!(
            verdict([45.0, 56.0, 54.0, 44.0, 53.0]),
            Some(Verdict::NoWorse)
        );
    }
}
