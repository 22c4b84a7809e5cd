//! What is compared with what, and the targets.

use serde::Serialize;

use crate::metric::Metric::{self, *};
use crate::setup::Setup;
use crate::side::Side::{self, *};

/// How many times better than the other side cdi-shim should be.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Target {
    pub floor: f64,
    pub goal: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rank {
    /// It is in the chart, and takes more samples.
    Headline,
    Usual,
    /// A comparison that the command line added to a row.
    Added,
}

#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub name: &'static str,
    pub metric: Metric,
    pub setup: Setup,
    pub against: Side,
    pub target: Option<Target>,
    pub rank: Rank,
}

impl Row {
    const fn new(name: &'static str, metric: Metric, setup: Setup, against: Side) -> Self {
        Self {
            name,
            metric,
            setup,
            against,
            target: None,
            rank: Rank::Usual,
        }
    }

    const fn target(mut self, floor: f64, goal: f64) -> Self {
        self.target = Some(Target { floor, goal });
        self
    }

    const fn headline(mut self) -> Self {
        self.rank = Rank::Headline;
        self
    }

    /// The row against a side for which its target was not set.
    fn against(self, against: Side, rank: Rank) -> Self {
        Self {
            against,
            target: None,
            rank,
            ..self
        }
    }
}

/// Each row's own comparison, and then one against each side in `also`. None is made twice.
pub fn comparisons(rows: &[Row], also: &[Side], has_toolkit: bool) -> Vec<Row> {
    let own = rows.iter().map(|&row| {
        let can_run = has_toolkit || !row.against.needs_toolkit();
        if can_run {
            row
        } else {
            row.against(Stock, row.rank)
        }
    });
    let added = also
        .iter()
        .flat_map(|&side| rows.iter().map(move |row| row.against(side, Rank::Added)));
    let mut seen = std::collections::BTreeSet::new();
    own.chain(added)
        .filter(|row| seen.insert((row.metric, row.setup, row.against)))
        .collect()
}

#[rustfmt::skip]
pub const ROWS: &[Row] = &[
    Row::new("pod", WholePod, Setup::Mokka, Toolkit).target(2.4, 3.0).headline(),
    Row::new("pod-hardened", WholePod, Setup::Hardened, Toolkit).target(2.5, 3.0).headline(),
    Row::new("pod-cdi", WholePod, Setup::Mokka, ContainerdCdi).target(2.2, 2.6).headline(),
    Row::new("pod-crun", WholePod, Setup::Crun, ContainerdCdi).target(2.0, 3.0).headline(),
    Row::new("pod-against-crun", WholePod, Setup::Mokka, ContainerdCdiOverCrun).target(1.5, 2.0).headline(),
    Row::new("pod-cni", WholePod, Setup::Cni, Toolkit).headline(),
    Row::new("pod-cgroupfs", WholePod, Setup::Cgroupfs, Toolkit).headline(),
    Row::new("sandbox", RunPodSandbox, Setup::Mokka, Toolkit).target(3.3, 4.5).headline(),
    Row::new("start", StartContainer, Setup::Mokka, Toolkit).target(2.3, 3.0).headline(),
    Row::new("start-generated", StartContainer, Setup::Generated, Toolkit).target(3.0, 4.0).headline(),
    Row::new("exec", ExecSync, Setup::Mokka, Toolkit).target(1.5, 2.0).headline(),
    Row::new("remove", RemovePod, Setup::Mokka, Toolkit).target(3.5, 5.0).headline(),
    Row::new("burst-rate", BurstRate, Setup::Mokka, Toolkit).target(2.3, 3.0).headline(),
    Row::new("memory", PodMemory, Setup::Mokka, Stock).target(8.0, 10.0).headline(),

    Row::new("pod-jit", WholePod, Setup::Jit, Toolkit),
    Row::new("pod-containers", WholePod, Setup::Sidecars, Toolkit),
    Row::new("pod-volumes", WholePod, Setup::Volumes, Toolkit),
    Row::new("burst-p99", BurstP99, Setup::Mokka, Toolkit).target(2.3, 3.0),
    Row::new("start-unlisted", StartContainer, Setup::Unlisted, Toolkit),
    Row::new("start-seccomp", StartContainer, Setup::Seccomp, Toolkit).target(1.8, 2.5),
    Row::new("start-cdi", StartContainer, Setup::Mokka, ContainerdCdi).target(1.9, 2.5),
    Row::new("start-no-gpu", StartContainer, Setup::NoGpu, Stock).target(1.5, 2.0),
    Row::new("start-crun", StartContainer, Setup::Crun, Toolkit),
    Row::new("probe", ExecProbe, Setup::Mokka, Toolkit),
    Row::new("ctr", CtrRun, Setup::Mokka, Toolkit),
    Row::new("task", TaskStart, Setup::Mokka, Toolkit).target(2.3, 3.0),
    Row::new("task-generated", TaskStart, Setup::Generated, Toolkit).target(3.0, 4.0),
    Row::new("task-crun", TaskStart, Setup::Crun, Toolkit),
    Row::new("first-byte", FirstByte, Setup::Mokka, Toolkit),
    Row::new("first-byte-generated", FirstByte, Setup::Generated, Toolkit),
    Row::new("first-byte-seccomp", FirstByte, Setup::Seccomp, Toolkit),
    Row::new("first-byte-no-gpu", FirstByte, Setup::NoGpu, Stock),
    Row::new("first-byte-task", TaskFirstByte, Setup::Mokka, Toolkit),
    Row::new("output-rate", Throughput, Setup::NoGpu, Stock).target(1.0, 2.0),
    Row::new("output-cpu", OutputCpu, Setup::NoGpu, Stock).target(1.0, 2.0),
];

#[cfg(test)]
mod tests {
    use super::*;

    fn sides(rows: &[Row]) -> Vec<(Side, bool)> {
        rows.iter()
            .map(|row| (row.against, row.target.is_some()))
            .collect()
    }

    #[test]
    fn a_target_holds_only_against_its_own_side() {
        let rows = comparisons(&ROWS[..1], &[Toolkit, NoShortcuts], true);
        assert_eq!(sides(&rows), [(Toolkit, true), (NoShortcuts, false)]);
    }

    #[test]
    fn the_stock_shim_stands_in_for_a_missing_toolkit() {
        let rows = comparisons(&ROWS[..1], &[Stock], false);
        assert_eq!(sides(&rows), [(Stock, false)]);
        let rows = comparisons(ROWS, &[], false);
        assert!(rows.iter().all(|row| row.against == Stock), "{rows:?}");
    }

    #[test]
    fn every_row_is_compared_once_with_another_build() {
        let all = comparisons(ROWS, &[OtherBuild], true);
        for row in ROWS {
            assert!(all.iter().any(|it| it.name == row.name), "{}", row.name);
            let wanted = (row.metric, row.setup, OtherBuild);
            let matches = all
                .iter()
                .filter(|it| (it.metric, it.setup, it.against) == wanted);
            assert_eq!(matches.count(), 1, "{}", row.name);
        }
    }
}
