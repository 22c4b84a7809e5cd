//! What is compared with what, and the targets.

use clap::ValueEnum;
use serde::Serialize;

use Metric::*;
use Side::*;

/// One way to run containers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Side {
    /// cdi-shim with its default settings
    #[value(skip)]
    Ours,
    /// cdi-shim with `shortcuts = false`
    NoShortcuts,
    /// The build of cdi-shim that --other-build names
    #[value(skip)]
    OtherBuild,
    /// The stock shim and nvidia-container-runtime
    Toolkit,
    /// The stock shim, with containerd applying the CDI spec and the toolkit's hooks running
    #[value(skip)]
    ContainerdCdi,
    /// The stock shim, which gives no GPU
    Stock,
}

impl Side {
    pub fn title(self) -> &'static str {
        match self {
            Ours => "cdi-shim",
            NoShortcuts => "shortcuts off",
            OtherBuild => "other build",
            Toolkit => "toolkit",
            ContainerdCdi => "containerd's CDI",
            Stock => "stock shim",
        }
    }

    pub fn needs_toolkit(self) -> bool {
        matches!(self, Toolkit | ContainerdCdi)
    }
}

/// What one sample does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    Task,
    Pod,
    Burst,
    Memory,
    Output,
}

/// How the node and its containers are set up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Setup {
    Mokka,
    /// The generated spec, and the image with many libraries.
    Generated,
    /// Mokka's spec, with the `RuntimeDefault` seccomp profile.
    Seccomp,
    /// Mokka's spec, with crun in place of runc.
    Crun,
    /// Mokka's spec on the node, and containers that ask for nothing.
    NoGpu,
}

impl Setup {
    pub fn title(self) -> &'static str {
        match self {
            Self::Mokka => "Mokka's spec",
            Self::Generated => "generated spec, 500+ libraries",
            Self::Seccomp => "Mokka's spec, seccomp",
            Self::Crun => "Mokka's spec, crun",
            Self::NoGpu => "no GPU",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Metric {
    TaskStart,
    TaskFirstByte,
    RunPodSandbox,
    StartContainer,
    FirstByte,
    ExecSync,
    RemovePod,
    BurstRate,
    BurstP99,
    PodMemory,
    Throughput,
    OutputCpu,
}

impl Metric {
    /// The work that measures it, its title and its unit.
    pub fn describe(self) -> (Work, &'static str, &'static str) {
        match self {
            TaskStart => (Work::Task, "Task create + start", "ms"),
            TaskFirstByte => (Work::Task, "Task to first byte", "ms"),
            RunPodSandbox => (Work::Pod, "RunPodSandbox", "ms"),
            StartContainer => (Work::Pod, "StartContainer", "ms"),
            FirstByte => (Work::Pod, "StartContainer to first byte", "ms"),
            ExecSync => (Work::Pod, "ExecSync", "ms"),
            RemovePod => (Work::Pod, "Stop and remove a pod", "ms"),
            BurstRate => (Work::Burst, "64 pods at once, rate", "pods/s"),
            BurstP99 => (Work::Burst, "64 pods at once, p99", "ms"),
            PodMemory => (Work::Memory, "Memory for each pod", "kB"),
            Throughput => (Work::Output, "Output throughput", "MB/s"),
            OutputCpu => (Work::Output, "Shim CPU for output", "ms/GB"),
        }
    }

    pub fn more_is_better(self) -> bool {
        matches!(self, BurstRate | Throughput)
    }
}

/// How many times better than the other side cdi-shim should be.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Target {
    pub must_reach: f64,
    pub goal: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub name: &'static str,
    pub metric: Metric,
    pub setup: Setup,
    pub against: Side,
    pub target: Option<Target>,
}

impl Row {
    const fn new(name: &'static str, metric: Metric, setup: Setup, against: Side) -> Self {
        Self {
            name,
            metric,
            setup,
            against,
            target: None,
        }
    }

    const fn target(self, must_reach: f64, goal: f64) -> Self {
        Self {
            target: Some(Target { must_reach, goal }),
            ..self
        }
    }

    /// Rows with the same scenario share their samples.
    pub fn scenario(&self) -> (Work, Setup) {
        (self.metric.describe().0, self.setup)
    }

    /// The row against a side for which its target was not set.
    fn against(self, side: Side) -> Self {
        Self::new(self.name, self.metric, self.setup, side)
    }

    /// The comparisons to make for this row: its own, and one against each side in `also`.
    pub fn comparisons(self, also: &[Side], has_toolkit: bool) -> Vec<Self> {
        let can_run = has_toolkit || !self.against.needs_toolkit();
        let own = if can_run { self } else { self.against(Stock) };
        let others = also.iter().filter(|&&side| side != own.against);
        [own]
            .into_iter()
            .chain(others.map(|&side| self.against(side)))
            .collect()
    }
}

#[rustfmt::skip]
pub const ROWS: [Row; 22] = [
    Row::new("task", TaskStart, Setup::Mokka, Toolkit).target(2.3, 3.0),
    Row::new("start", StartContainer, Setup::Mokka, Toolkit).target(2.3, 3.0),
    Row::new("task-generated", TaskStart, Setup::Generated, Toolkit).target(3.0, 4.0),
    Row::new("start-generated", StartContainer, Setup::Generated, Toolkit).target(3.0, 4.0),
    Row::new("start-seccomp", StartContainer, Setup::Seccomp, Toolkit).target(1.8, 2.5),
    Row::new("start-cdi", StartContainer, Setup::Mokka, ContainerdCdi).target(1.9, 2.5),
    Row::new("start-no-gpu", StartContainer, Setup::NoGpu, Stock).target(1.5, 2.0),
    Row::new("sandbox", RunPodSandbox, Setup::Mokka, Toolkit).target(1.9, 2.5),
    Row::new("exec", ExecSync, Setup::Mokka, Toolkit).target(1.5, 2.0),
    Row::new("remove", RemovePod, Setup::Mokka, Toolkit).target(2.8, 4.0),
    Row::new("burst-rate", BurstRate, Setup::Mokka, Toolkit).target(1.8, 2.5),
    Row::new("burst-p99", BurstP99, Setup::Mokka, Toolkit).target(1.8, 2.5),
    Row::new("memory", PodMemory, Setup::Mokka, Stock).target(6.0, 10.0),
    Row::new("output-rate", Throughput, Setup::NoGpu, Stock).target(1.0, 2.0),
    Row::new("output-cpu", OutputCpu, Setup::NoGpu, Stock).target(1.0, 2.0),
    Row::new("first-byte-task", TaskFirstByte, Setup::Mokka, Toolkit),
    Row::new("first-byte", FirstByte, Setup::Mokka, Toolkit),
    Row::new("first-byte-generated", FirstByte, Setup::Generated, Toolkit),
    Row::new("first-byte-seccomp", FirstByte, Setup::Seccomp, Toolkit),
    Row::new("first-byte-no-gpu", FirstByte, Setup::NoGpu, Stock),
    Row::new("task-crun", TaskStart, Setup::Crun, Toolkit),
    Row::new("start-crun", StartContainer, Setup::Crun, Toolkit),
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
        let rows = ROWS[0].comparisons(&[Toolkit, NoShortcuts], true);
        assert_eq!(sides(&rows), [(Toolkit, true), (NoShortcuts, false)]);
    }

    #[test]
    fn the_stock_shim_stands_in_for_a_missing_toolkit() {
        assert_eq!(
            sides(&ROWS[0].comparisons(&[Stock], false)),
            [(Stock, false)]
        );
        for row in ROWS {
            assert_eq!(
                row.comparisons(&[], false)[0].against,
                Stock,
                "{}",
                row.name
            );
        }
    }
}
