//! Many pods at once.

use std::path::Path;
use std::sync::Barrier;
use std::thread;
use std::time::Instant;

use anyhow::Result;
use testnode::{Container, Pod, PodBuilder};

use super::pod::{check, remove};
use crate::metric::{Metric, Sample};
use crate::profile::{CpuTimes, Recording};
use crate::rounds::milliseconds;
use crate::slot::Slot;
use crate::stats::percentile;

pub const PODS: u32 = 64;

/// Runs `work` on all items at once, a thread for each.
fn together<I: Send, T: Send>(
    items: Vec<I>,
    work: impl Fn(I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let barrier = Barrier::new(items.len());
    let run = |item| {
        barrier.wait();
        work(item)
    };
    thread::scope(|scope| {
        let threads: Vec<_> = items
            .into_iter()
            .map(|item| scope.spawn(|| run(item)))
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().expect("no pod hangs"))
            .collect()
    })
}

struct Running<'a> {
    slot: Slot<'a>,
    pod: Pod<'a>,
    container: Container<'a>,
    /// Milliseconds from the beginning of the burst.
    started: f64,
}

fn admit(slot: Slot<'_>) -> Result<Vec<(Slot<'_>, PodBuilder<'_>)>> {
    let slots = (0..PODS).map(|number| slot.in_pod(number)).collect();
    let pods = together(slots, |slot: Slot| Ok((slot, slot.pod()?)))?;
    slot.rig.rest();
    Ok(pods)
}

fn start<'a>(pods: Vec<(Slot<'a>, PodBuilder<'a>)>) -> Result<Vec<Running<'a>>> {
    let begun = Instant::now();
    together(pods, |(slot, pod)| {
        let pod = pod.run()?;
        let container = slot.container(&pod).start()?;
        Ok(Running {
            slot,
            pod,
            container,
            started: milliseconds(begun.elapsed()),
        })
    })
}

fn end(pods: Vec<Running>) -> Result<()> {
    together(pods, |running| {
        check(running.slot, &running.container)?;
        remove(&running.pod)
    })
    .map(drop)
}

/// Times each pod from the first `RunPodSandbox` to the end of its own `StartContainer`.
pub fn time(slot: Slot) -> Result<Sample> {
    let pods = start(admit(slot)?)?;
    let times = Vec::from_iter(pods.iter().map(|pod| pod.started));
    end(pods)?;
    let rate = f64::from(PODS) * 1e3 / percentile(&times, 1.0);
    Ok(vec![
        (Metric::BurstRate, rate),
        (Metric::BurstP99, percentile(&times, 0.99)),
    ])
}

/// The CPU time that each program spends on one pod of a burst. `file` keeps perf's recording.
pub fn profile(slot: Slot, file: &Path) -> Result<CpuTimes> {
    let pods = admit(slot)?;
    let recording = Recording::start(file)?;
    let pods = start(pods);
    let mut times = recording.finish()?;
    end(pods?)?;
    times.values_mut().for_each(|time| *time /= f64::from(PODS));
    Ok(times)
}
