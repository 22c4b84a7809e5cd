//! What the kernel says that a node's shims have used.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use testnode::Node;

/// The unit of CPU time in `/proc`.
pub const TICK: Duration = Duration::from_millis(10);

/// The `/proc` folder of each shim process.
fn shims(node: &Node) -> Result<impl Iterator<Item = String>> {
    let shims = node.shims();
    ensure!(!shims.is_empty(), "no shim is running");
    Ok(shims.into_iter().map(|shim| format!("/proc/{}", shim.pid)))
}

/// The number after a name in a `status` file.
fn field(status: &str, name: &str) -> Result<f64> {
    let value = status
        .lines()
        .find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
    Ok(value
        .with_context(|| format!("no {name:?} in {status:?}"))?
        .parse()?)
}

pub fn anonymous_kilobytes(node: &Node) -> Result<f64> {
    shims(node)?
        .map(|shim| field(&node.read(format!("{shim}/status")), "RssAnon:"))
        .sum()
}

/// User and system time, of threads that have ended too.
pub fn cpu_ticks(node: &Node) -> Result<f64> {
    let mut ticks = 0.0;
    for shim in shims(node)? {
        let stat = node.read(format!("{shim}/stat"));
        let (_, after_name) = stat.rsplit_once(") ").context("no name in a stat file")?;
        for time in after_name.split(' ').skip(11).take(2) {
            ticks += time.parse::<f64>()?;
        }
    }
    Ok(ticks)
}

/// How often each thread has left a CPU.
pub struct Switches(HashMap<String, f64>);

impl Switches {
    pub fn read(node: &Node) -> Result<Self> {
        let mut threads = HashMap::new();
        for shim in shims(node)? {
            for thread in node.list(format!("{shim}/task")) {
                let status = node.read(format!("{shim}/task/{thread}/status"));
                let voluntary = field(&status, "voluntary_ctxt_switches:")?;
                threads.insert(
                    thread,
                    voluntary + field(&status, "nonvoluntary_ctxt_switches:")?,
                );
            }
        }
        ensure!(!threads.is_empty(), "the shim's threads cannot be listed");
        Ok(Self(threads))
    }

    /// A thread that has ended woke at least once to do so.
    pub fn since(&self, before: &Self) -> f64 {
        let ended = before
            .0
            .keys()
            .filter(|&thread| !self.0.contains_key(thread))
            .count();
        let living = self
            .0
            .iter()
            .map(|(thread, now)| now - before.0.get(thread).unwrap_or(&0.0));
        living.sum::<f64>() + ended as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_that_begin_or_end_count_as_wake_ups() {
        let switches =
            |threads: [(&str, f64); 2]| Switches(threads.map(|(id, n)| (id.into(), n)).into());
        let before = switches([("1", 50.0), ("2", 900.0)]);
        assert_eq!(before.since(&before), 0.0);
        assert_eq!(switches([("1", 52.0), ("3", 4.0)]).since(&before), 7.0);
    }
}
