//! The machine's CPU time by program, as `perf` samples it. Unlike `/proc`, that also counts
//! processes which live for a few milliseconds.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

/// One sample stands for a millisecond of one CPU.
const PERIOD_NANOSECONDS: &str = "1000000";
/// The name under which a CPU idles.
const IDLE: &str = "swapper";

/// Milliseconds, by the name of the program.
pub type CpuTimes = BTreeMap<String, f64>;

pub struct Recording<'a> {
    perf: Child,
    file: &'a Path,
}

impl<'a> Recording<'a> {
    pub fn start(file: &'a Path) -> Result<Self> {
        let mut perf = Command::new("perf")
            .args(["record", "--quiet", "--all-cpus", "--no-buildid"])
            .args(["--event", "cpu-clock", "--count", PERIOD_NANOSECONDS])
            .arg("--output")
            .arg(file)
            // perf runs this once it records, and stops when its input closes.
            .args(["--", "sh", "-c", "echo; exec cat"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("run perf, which --burst-cpu needs")?;
        let stdout = perf.stdout.as_mut().expect("stdout is piped");
        stdout
            .read_exact(&mut [0])
            .context("perf does not record")?;
        Ok(Self { perf, file })
    }

    pub fn finish(mut self) -> Result<CpuTimes> {
        let status = self.perf.wait()?;
        ensure!(status.success(), "perf record ended with {status}");
        let output = Command::new("perf")
            .args(["script", "--fields", "comm", "--input"])
            .arg(self.file)
            .output()?;
        let errors = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "perf script failed: {errors}");
        Ok(count(&String::from_utf8_lossy(&output.stdout)))
    }
}

/// Takes a thread's name for each sample. `runc:[2:INIT]` counts as `runc`, and `kworker/0:1` as
/// `kworker`.
fn count(samples: &str) -> CpuTimes {
    let mut times = CpuTimes::new();
    let programs = samples
        .lines()
        .filter_map(|name| name.trim().split([':', '/']).next());
    for program in programs.filter(|&program| program != IDLE) {
        *times.entry(program.into()).or_default() += 1.0;
    }
    times
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stages_of_a_program_count_together_and_idling_not_at_all() {
        let times = count("   runc \n runc:[2:INIT] \n swapper \n kworker/0:1-eve \n");
        assert_eq!(
            times,
            [("kworker".into(), 1.0), ("runc".into(), 2.0)].into()
        );
    }
}
