//! Thousands of containers and execs through one shim: no exit is lost, and the shim does not grow.

use std::sync::atomic::{AtomicU32, Ordering};

use testnode::{Allocation, Driver, Image, Node, Result, Usage, eventually};

const AT_ONCE: u32 = 16;
const STAGES: u32 = 10;
/// What the allocator may keep beyond the first stages. A leak of 400 bytes a container exceeds it.
const MEMORY_SLACK_KB: u64 = 512;

/// Does `work` `total` times, and checks the shim's size after each tenth.
fn soak(node: &Node, total: u32, work: impl Fn(u32) -> Result + Sync) {
    let shim = node.shim_pid();
    let idle = node.usage(shim);
    let mut sizes = Vec::new();
    for stage in 1..=STAGES {
        let (next, end) = (
            AtomicU32::new(total / STAGES * (stage - 1)),
            total / STAGES * stage,
        );
        std::thread::scope(|scope| {
            for _ in 0..AT_ONCE {
                scope.spawn(|| {
                    let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
                    numbers
                        .take_while(|&number| number < end)
                        .for_each(|number| work(number).unwrap());
                });
            }
        });
        eventually(
            "the shim has closed its descriptors and ended its pool threads",
            || {
                let now = node.usage(shim);
                now.descriptors <= idle.descriptors && now.threads <= Usage::IDLE_THREADS
            },
        );
        let now = node.usage(shim);
        println!("{end:>5} of {total}: {now:?}");
        sizes.push(now.anonymous_kb);
    }
    // The heap's high-water mark depends on how the work overlaps, so compare the peaks.
    let (early, late) = sizes.split_at(3);
    let [early, late] = [early, late].map(|sizes| *sizes.iter().max().unwrap());
    assert!(
        late <= early + MEMORY_SLACK_KB,
        "it grew from {early} kB to {late} kB"
    );
}

#[test]
fn two_thousand_containers() -> Result {
    let node = Node::builder().driver(Driver::Mokka).start();
    let pod = node.pod().run()?;
    // One entry serves every attempt, since a growing checkpoint would look like a leak.
    node.allocate(&[Allocation::new(pod.uid(), "main", "0,1,2,3")]);
    soak(&node, 2000, |number| {
        let (gpu, status) = (number % 4, number % 200);
        let script = format!("nvidia-smi -L; exit {status}");
        let container = pod.container(&Image::debian(), &["sh", "-c", &script]);
        let container = container
            .name("main")
            .config(|config| config.metadata.get_or_insert_default().attempt = number)
            .env(&format!("NVIDIA_VISIBLE_DEVICES={gpu}"))
            .start()?;
        let output = container.finish()?;
        assert_eq!(
            (output.status, output.stdout),
            (status, Driver::Mokka.listing(&[gpu]))
        );
        container.remove()
    });
    pod.remove()?;
    node.assert_clean();
    Ok(())
}

#[test]
fn five_thousand_execs() -> Result {
    let node = Node::builder().driver(Driver::Mokka).start();
    let pod = node.pod().run()?;
    let container = pod.script("exec probe pause").gpus("0").start()?;
    soak(&node, 5000, |number| {
        let status = number % 200;
        let output = container.exec(&["sh", "-c", &format!("echo {number}; exit {status}")])?;
        assert_eq!(
            (output.status, output.stdout),
            (status, format!("{number}\n"))
        );
        Ok(())
    });
    pod.remove()?;
    node.assert_clean();
    Ok(())
}
