//! Samples taken through CRI.

use std::sync::Barrier;
use std::thread;
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use prost_types::Timestamp;
use testnode::{Container, eventually};

use super::Sample;
use crate::rig::{END_MARK, Slot};
use crate::rounds::{milliseconds, timed};
use crate::rows::Metric;
use crate::stats::percentile;
use crate::usage;

pub const BURST: u32 = 64;
const EXECS: usize = 20;

/// Waits for what a started container says about its GPUs, and checks it.
fn check(slot: Slot, container: &Container) -> Result<()> {
    eventually("the container reports its GPUs", || {
        !container
            .log()
            .is_ok_and(|log| log.status == 0 && !log.stdout.ends_with(END_MARK))
    });
    slot.check(&container.log()?.stdout)
}

/// When containerd read the container's first line, by its own stamp in the log.
fn first_output(slot: Slot, container: &Container) -> Result<SystemTime> {
    let log = slot.rig.node.read(container.status()?.log_path);
    let (stamp, _) = log.split_once(' ').context("the log is empty")?;
    Ok(stamp.parse::<Timestamp>()?.try_into()?)
}

fn exec(container: &Container) -> Result<()> {
    let output = container.exec(&["echo", "ready"])?;
    ensure!(
        output.status == 0 && output.stdout == "ready\n",
        "an exec gave {output:?}"
    );
    Ok(())
}

/// Times each call in the life of one pod.
pub fn life(slot: Slot) -> Result<Sample> {
    let pod = slot.pod();
    slot.rig.rest();
    let (pod, sandbox) = timed(|| pod.run())?;

    let container = slot.container(&pod)?;
    slot.rig.rest();
    let called = SystemTime::now();
    let ((), start) = timed(|| container.start())?;
    slot.rig.rest();
    check(slot, &container)?;
    let first_byte = milliseconds(first_output(slot, &container)?.duration_since(called)?);

    slot.rig.rest();
    let ((), exec) = timed(|| exec(&container))?;
    slot.rig.rest();
    let ((), remove) = timed(|| pod.remove())?;
    Ok(vec![
        (Metric::RunPodSandbox, sandbox),
        (Metric::StartContainer, start),
        (Metric::FirstByte, first_byte),
        (Metric::ExecSync, exec),
        (Metric::RemovePod, remove),
    ])
}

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

/// Starts many pods at once, each from `RunPodSandbox` to the end of `StartContainer`.
pub fn burst(slot: Slot) -> Result<Sample> {
    let slots = (0..BURST).map(|number| slot.numbered(number));
    let pods: Vec<_> = slots.map(|slot| (slot, slot.pod())).collect();
    slot.rig.rest();
    let begun = Instant::now();
    let started = together(pods, |(slot, pod)| {
        let pod = pod.run()?;
        let container = slot.container(&pod)?;
        container.start()?;
        Ok((milliseconds(begun.elapsed()), (slot, pod, container)))
    })?;
    let (times, pods): (Vec<_>, Vec<_>) = started.into_iter().unzip();
    together(pods, |(slot, pod, container)| {
        check(slot, &container)?;
        Ok(pod.remove()?)
    })?;
    let rate = f64::from(BURST) * 1e3 / percentile(&times, 1.0);
    Ok(vec![
        (Metric::BurstRate, rate),
        (Metric::BurstP99, percentile(&times, 0.99)),
    ])
}

/// The shim's anonymous memory, once its pod has run some probes.
pub fn memory(slot: Slot) -> Result<Sample> {
    let pod = slot.pod().run()?;
    let container = slot.container(&pod)?;
    container.start()?;
    check(slot, &container)?;
    (0..EXECS).try_for_each(|_| exec(&container))?;
    slot.rig.rest();
    let memory = usage::anonymous_kilobytes(&slot.rig.node)?;
    pod.remove()?;
    Ok(vec![(Metric::PodMemory, memory)])
}
