//! A node with a real driver, where the toolkit would build a spec for each container.

use std::thread;

use testnode::{Driver, Image, Node};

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

    change_spec(&node, Driver::Generated, |spec| {
        spec["containerEdits"]["mounts"][9]["hostPath"] = "/usr/lib/libcuda.so.535.1".into();
    });
    assert_eq!((seventh(), runs(&node)), ("7".into(), 2));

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
    let absent = || node.script(GPUS).env(&asking("8")).run();
    assert_fails(absent(), &["unknown CDI device", "gpu=8"]);
    assert_eq!(runs(&node), 1);
    node.remove("/run/fresh.yaml");
    assert_fails(absent(), &["gpu=8", "Driver Not Loaded"]);
    node.write(TOOLKIT_SETTINGS, "[nvidia-container-runtime]\nmode = 'cdi'");
    assert_fails(absent(), &["gpu=8"]);
    assert_eq!(runs(&node), 2);
    let generated = asking("runtime.nvidia.com/gpu=3");
    assert_eq!(printed(node.script(GPUS).env(&generated).run()), "3");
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
