//! A node with a real driver, where the toolkit would build a spec for each container.

use std::thread;

use testnode::bare::BareDriver;
use testnode::{Driver, Image, Node, block_on};

use super::*;

/// A STAND-IN for `nvidia-ctk`, which needs a GPU. It copies the spec that the test has prepared.
const NVIDIA_CTK: &str = r#"#!/bin/sh
echo "$*" >>/run/ctk-runs
[ -e /run/fresh.yaml ] || { echo 'failed to initialize NVML: Driver Not Loaded' >&2; exit 1; }
while [ "$1" != --output ]; do shift; done
cp /run/fresh.yaml "$2"
"#;

fn node() -> Node {
    let node = Node::builder().driver(Driver::Generated).start();
    node.write_program("/usr/bin/nvidia-ctk", NVIDIA_CTK);
    node.write_yaml("/run/fresh.yaml", &Driver::Generated.spec());
    node.write("/run/ctk-runs", "");
    node
}

fn runs(node: &Node) -> usize {
    node.read("/run/ctk-runs").lines().count()
}

#[test]
fn a_spec_that_is_absent_short_or_stale_is_written_again() {
    let node = node();
    let seventh = || printed(node.script(GPUS).env(&asking("7")).run());
    assert_eq!((seventh(), runs(&node)), ("7".into(), 0));

    node.remove("/run/cdi");
    assert_eq!((seventh(), runs(&node)), ("7".into(), 1));
    let arguments = node.read("/run/ctk-runs");
    assert!(arguments.contains("strategy index") && arguments.contains("strategy uuid"));

    // As after a driver upgrade, on a spec that nvidia-ctk wrote for release 0.1.0.
    node.remove("/run/cdi-shim");
    change_spec(&node, Driver::Generated, |spec| {
        spec["containerEdits"]["mounts"][9]["hostPath"] = "/usr/lib/libcuda.so.535.1".into();
    });
    assert_eq!((seventh(), runs(&node)), ("7".into(), 2));
    assert!(!node.read(Driver::SPEC_PATH).contains("535.1"));

    node.remove("/run/cdi-shim");
    change_spec(&node, Driver::Generated, |spec| {
        list(&mut spec["devices"]).truncate(4)
    });
    node.import(&Image::busybox());
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(seventh(), "7"));
        }
    });
    assert_eq!(runs(&node), 3);
    assert_eq!(node.list("/run/cdi"), ["nvidia.yaml"]);
    node.assert_clean();
}

#[test]
fn a_gpu_that_is_really_absent_costs_one_run() {
    let node = node();
    node.write(SETTINGS, "nvidia-ctk = 'nvidia-ctk'");
    let absent = || node.script(GPUS).env(&asking("8")).run();
    for _ in 0..2 {
        assert_fails(absent(), &["unknown CDI device", "gpu=8"]);
    }
    assert_eq!(runs(&node), 1);
    node.remove("/run/fresh.yaml");
    node.remove("/dev/nvidia-modeset");
    assert_fails(absent(), &["gpu=8", "Driver Not Loaded"]);
    node.write(TOOLKIT_SETTINGS, "[nvidia-container-runtime]\nmode = 'cdi'");
    assert_fails(absent(), &["gpu=8"]);
    assert_eq!(runs(&node), 2);
    let generated = asking("runtime.nvidia.com/gpu=3");
    assert_eq!(printed(node.script(GPUS).env(&generated).run()), "3");
    node.assert_clean();
}

#[test]
fn a_cancelled_create_stops_the_program_that_hangs_and_the_wait_for_it() {
    let node = Node::start();
    node.load_bare_driver(&BareDriver::new(1));
    let hang = "/usr/bin/nvidia-smi.answers/before";
    node.write(hang, "sleep 25 && touch /run/outlived");
    let hangs = || node.processes().iter().any(|it| it.command == "sleep 25");
    let begin_create = || {
        let task = node.script(GPUS).env(&asking("0")).define();
        let (mut tasks, request) = (node.client().tasks(), node.request(task.request.clone()));
        block_on(async { Some(tokio::spawn(async move { tasks.create(request).await })) }).unwrap()
    };
    let holder = begin_create();
    eventually("nvidia-smi hangs", hangs);
    let waiter = begin_create();
    eventually("a second create waits for the lock", || {
        node.sh("ls -l /proc/[0-9]*/fd/ 2>&1 | grep -c /run/cdi-shim/discovery$ || true") == "2\n"
    });
    waiter.abort();
    assert_logs(&node, "the create was cancelled");
    assert!(hangs());
    holder.abort();
    eventually("nvidia-smi is stopped", || !hangs());
    assert!(!node.exists("/run/outlived") && !node.exists(Driver::SPEC_PATH));

    node.remove(hang);
    assert_eq!(printed(node.script(GPUS).env(&asking("0")).run()), "0");
    node.assert_clean();
}

#[test]
fn variables_add_the_host_s_other_nodes() {
    let node = node();
    let nodes = [
        "gdrdrv",
        "infiniband/rdma_cm",
        "infiniband/uverbs0",
        "nvidia-caps-imex-channels/channel1",
        "nvidia-caps/nvidia-cap2",
        "nvidia-fs0",
        "nvidia-nvswitch0",
        "nvidia-nvswitchctl",
    ];
    let unasked = [
        "infiniband/umad0",
        "nvidia-caps-imex-channels/channel0",
        "nvidia-caps/nvidia-cap1",
    ];
    for (minor, name) in nodes.iter().chain(&unasked).enumerate() {
        node.sh(&format!(
            "mkdir -p $(dirname /dev/{name}); mknod /dev/{name} c 241 {minor}"
        ));
    }
    node.write("/etc/cufile.json", "{}\n");
    let script =
        "cd /dev; stat -c '%t %n' * */* | sed -n 's/^f1 //p' | sort; cat /etc/cufile.json; true";
    let task = || {
        let switches =
            ["GDS", "MOFED", "GDRCOPY", "NVSWITCH"].map(|it| format!("NVIDIA_{it}=enabled"));
        let task = switches
            .iter()
            .fold(node.script(script), |task, it| task.env(it));
        let task = task
            .env("NVIDIA_IMEX_CHANNELS=1")
            .env("NVIDIA_MIG_MONITOR_DEVICES=all");
        task.env(&asking("0"))
    };
    let expected = nodes.join("\n") + "\n{}";
    let admin = task().spec(|spec| {
        list(&mut spec["process"]["capabilities"]["bounding"]).push("CAP_SYS_ADMIN".into())
    });
    assert_eq!(printed(admin.run()), expected);
    assert_eq!(
        printed(task().run()),
        expected.replace("nvidia-caps/nvidia-cap2\n", "")
    );
    node.write(SETTINGS, "mode = 'cdi'");
    assert_eq!(printed(task().run()), "");
    node.assert_clean();
}
