//! Samples taken through containerd's task API, and through `ctr`.

use std::io::{self, BufReader, Read};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::metric::{Metric, Sample};
use crate::rounds::milliseconds;
use crate::slot::{END_MARK, Slot};
use crate::usage::{self, Switches};

/// Longer than the 10 s for which thread pools commonly keep a spare thread.
const IDLE_TIME: Duration = Duration::from_secs(12);
const BLOCK: usize = 64 << 10;
/// 2 GiB: enough for the kernel's count of CPU time, which moves in steps of 10 ms.
const BLOCKS: usize = 32 << 10;

/// Times a task's create and start, which include starting its shim.
pub fn start(slot: Slot) -> Result<Sample> {
    let task = slot.gpu_task();
    slot.rig.rest();
    let called = Instant::now();
    task.create()?;
    let (started, first_byte) = thread::scope(|scope| {
        // Apart, because the output can come before the answer.
        let reader = scope.spawn(|| {
            let mut byte = [0];
            task.stdout()
                .read_exact(&mut byte)
                .map(|()| (called.elapsed(), char::from(byte[0])))
        });
        (
            task.start().map(|_| called.elapsed()),
            reader.join().expect("reading does not panic"),
        )
    });
    let (started, (first_byte, first)) = (started?, first_byte?);
    slot.check(&format!("{first}{}", task.stdout().read_until(END_MARK)))?;
    task.stop()?;
    task.remove();
    Ok(vec![
        (Metric::TaskStart, milliseconds(started)),
        (Metric::TaskFirstByte, milliseconds(first_byte)),
    ])
}

/// Times the whole of `ctr run --rm`.
pub fn ctr_run(slot: Slot) -> Result<Sample> {
    slot.rig.rest();
    let called = Instant::now();
    let output = slot.ctr_run();
    let time = milliseconds(called.elapsed());
    ensure!(output.status == 0, "ctr run gave {output:?}");
    slot.check(&output.stdout)?;
    Ok(vec![(Metric::CtrRun, time)])
}

/// Drains a container that writes as fast as it can.
pub fn output(slot: Slot) -> Result<Sample> {
    let node = &slot.rig.node;
    let (size, count) = (format!("bs={BLOCK}"), format!("count={BLOCKS}"));
    let task = slot.task(&["dd", "if=/dev/zero", &size, &count, "status=none"]);
    task.create()?;
    slot.rig.rest();
    let cpu_before = usage::cpu_ticks(node)?;
    task.start()?;

    // From the first byte to the last, so that a quick start or exit counts for nothing.
    let mut stdout = task.stdout();
    stdout.read_exact(&mut [0])?;
    let (begun, rest) = (Instant::now(), (BLOCK * BLOCKS - 1) as u64);
    let read = io::copy(
        &mut BufReader::with_capacity(1 << 20, stdout.take(rest)),
        &mut io::sink(),
    )?;
    let seconds = begun.elapsed().as_secs_f64();
    // Under one tick is as little as can be shown.
    let ticks = (usage::cpu_ticks(node)? - cpu_before).max(1.0);

    let end = task.finish()?;
    ensure!(
        read == rest && end.status == 0 && end.stdout.is_empty(),
        "{read} of {rest} bytes came, then {end:?}"
    );
    task.remove();
    let gigabytes = read as f64 / 1e9;
    Ok(vec![
        (Metric::Throughput, gigabytes * 1e3 / seconds),
        (
            Metric::OutputCpu,
            ticks * milliseconds(usage::TICK) / gigabytes,
        ),
    ])
}

/// How often the shim of a sleeping container runs. It is a task's shim, because CRI asks those of
/// its pods for statistics on a timer.
pub fn wake_ups(slot: Slot) -> Result<f64> {
    let task = slot.gpu_task();
    task.create()?;
    task.start()?;
    slot.check(&task.stdout().read_until(END_MARK))?;
    task.exec(&["true"])?;
    thread::sleep(Duration::from_secs(1));
    let before = Switches::read(&slot.rig.node)?;
    thread::sleep(IDLE_TIME);
    let wake_ups = Switches::read(&slot.rig.node)?.since(&before);
    task.stop()?;
    task.remove();
    Ok(wake_ups)
}
