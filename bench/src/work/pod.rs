//! Samples of one pod, taken through CRI.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use prost_types::Timestamp;
use testnode::{Container, Pod, eventually};

use crate::metric::{Metric, Sample};
use crate::rounds::{milliseconds, timed};
use crate::slot::{END_MARK, Slot};
use crate::usage;

const EXECS: usize = 20;
/// The shortest period that a probe can have.
const PROBE_PERIOD: Duration = Duration::from_secs(1);

/// Waits for what a started container says about its GPUs, and checks it.
pub fn check(slot: Slot, container: &Container) -> Result<()> {
    eventually("the container reports its GPUs", || {
        !container
            .log()
            .is_ok_and(|log| log.status == 0 && !log.stdout.ends_with(END_MARK))
    });
    slot.check(&container.log()?.stdout)
}

/// Gives the milliseconds of the CRI calls, and then does the kubelet's part.
pub fn remove(pod: &Pod) -> Result<f64> {
    let ((), time) = timed(|| pod.remove())?;
    pod.clean_up();
    Ok(time)
}

/// When containerd read the container's first line, by its own stamp in the log.
fn first_output(slot: Slot, container: &Container) -> Result<SystemTime> {
    let log = slot.rig.node.read(container.status()?.log_path);
    let (stamp, _) = log.split_once(' ').context("the log is empty")?;
    Ok(stamp.parse::<Timestamp>()?.try_into()?)
}

/// Gives the milliseconds.
fn exec(container: &Container) -> Result<f64> {
    let (output, time) = timed(|| container.exec(&["echo", "ready"]))?;
    ensure!(
        output.status == 0 && output.stdout == "ready\n",
        "an exec gave {output:?}"
    );
    Ok(time)
}

/// A running container, and the milliseconds of its two calls.
struct Started<'a> {
    slot: Slot<'a>,
    container: Container<'a>,
    create: f64,
    start: f64,
    start_called: SystemTime,
}

impl<'a> Started<'a> {
    fn new(slot: Slot<'a>, pod: &Pod<'a>) -> Result<Self> {
        let container = slot.container(pod);
        let (container, create) = timed(|| container.create())?;
        let start_called = SystemTime::now();
        let ((), start) = timed(|| container.start())?;
        Ok(Self {
            slot,
            container,
            create,
            start,
            start_called,
        })
    }
}

/// Times the calls in the life of one pod. Those that start it follow each other at once, as a
/// kubelet's do, so work that a shim puts off until after its answer still counts.
pub fn life(slot: Slot, wanted: &BTreeSet<Metric>) -> Result<Sample> {
    let pod = slot.pod()?;
    slot.rig.rest();
    let (pod, sandbox) = timed(|| pod.run())?;
    let slots = [slot].into_iter().chain(slot.sidecars());
    let containers = Result::<Vec<_>>::from_iter(slots.map(|slot| Started::new(slot, &pod)))?;

    // Polling the log would compete with the first byte.
    slot.rig.rest();
    for started in &containers {
        check(started.slot, &started.container)?;
    }
    let main = &containers[0];
    let first_byte = first_output(slot, &main.container)?.duration_since(main.start_called)?;
    let calls: f64 = containers.iter().map(|it| it.create + it.start).sum();
    let mut sample = vec![
        (Metric::WholePod, sandbox + calls),
        (Metric::RunPodSandbox, sandbox),
        (Metric::StartContainer, main.start),
        (Metric::FirstByte, milliseconds(first_byte)),
    ];
    if wanted.contains(&Metric::ExecSync) {
        sample.push((Metric::ExecSync, exec(&main.container)?));
        slot.rig.rest();
    }
    sample.push((Metric::RemovePod, remove(&pod)?));
    Ok(sample)
}

/// Takes a figure from a pod whose container is running.
fn while_running(slot: Slot, measure: impl FnOnce(&Container) -> Result<f64>) -> Result<f64> {
    let pod = slot.pod()?.run()?;
    let container = slot.container(&pod).start()?;
    check(slot, &container)?;
    let figure = measure(&container)?;
    remove(&pod)?;
    Ok(figure)
}

/// An exec that comes one period after the last, when caches and idle threads have gone cold.
pub fn probe(slot: Slot) -> Result<Sample> {
    let time = while_running(slot, |container| {
        exec(container)?;
        sleep(PROBE_PERIOD);
        exec(container)
    })?;
    Ok(vec![(Metric::ExecProbe, time)])
}

/// The shim's anonymous memory, once its pod has run some probes.
pub fn memory(slot: Slot) -> Result<Sample> {
    let memory = while_running(slot, |container| {
        (0..EXECS).try_for_each(|_| exec(container).map(drop))?;
        slot.rig.rest();
        usage::anonymous_kilobytes(&slot.rig.node)
    })?;
    Ok(vec![(Metric::PodMemory, memory)])
}
