//! What is measured.

use Metric::*;

use crate::side::Side;

/// What one sample does. The burst comes last on its node, because its clean-up outlasts it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    Pod,
    Task,
    Ctr,
    Probe,
    Memory,
    Output,
    Burst,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Metric {
    WholePod,
    RunPodSandbox,
    StartContainer,
    FirstByte,
    ExecSync,
    RemovePod,
    TaskStart,
    TaskFirstByte,
    CtrRun,
    ExecProbe,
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
            WholePod => (Work::Pod, "Whole pod", "ms"),
            RunPodSandbox => (Work::Pod, "RunPodSandbox", "ms"),
            StartContainer => (Work::Pod, "StartContainer", "ms"),
            FirstByte => (Work::Pod, "StartContainer to first byte", "ms"),
            ExecSync => (Work::Pod, "ExecSync", "ms"),
            RemovePod => (Work::Pod, "Stop and remove a pod", "ms"),
            TaskStart => (Work::Task, "Task create + start", "ms"),
            TaskFirstByte => (Work::Task, "Task to first byte", "ms"),
            CtrRun => (Work::Ctr, "ctr run", "ms"),
            ExecProbe => (Work::Probe, "ExecSync after 1 s of quiet", "ms"),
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

/// What one side's turn measured.
pub type Sample = Vec<(Metric, f64)>;

/// Each side's samples, round by round.
pub struct Samples(pub Vec<(Side, Vec<Sample>)>);

impl Samples {
    /// A value for each round.
    pub fn of(&self, side: Side, metric: Metric) -> Vec<f64> {
        let values = self
            .0
            .iter()
            .filter(|entry| entry.0 == side)
            .flat_map(|entry| entry.1.concat());
        values
            .filter(|value| value.0 == metric)
            .map(|value| value.1)
            .collect()
    }
}
