//! ACK Edge: no network, a version 2 file, NVIDIA's runtime as the default and no CDI spec.

use serde_json::json;
use testnode::{Allocation, Driver, Image, Node, Result};

use crate::operator::packages::deliver;
use crate::operator::platforms::runnable;
use crate::operator::{CONFIG, Operate, assert_exit, packaging_file, start, stock};

const DRIVER: Driver = Driver::Generated;
const ACK_CONFIG: &str = "version = 2
[plugins.'io.containerd.grpc.v1.cri'.registry.mirrors.'images.invalid']
endpoint = ['https://mirror.invalid']
[plugins.'io.containerd.grpc.v1.cri'.containerd]
default_runtime_name = 'nvidia'
[plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes.nvidia]
runtime_type = 'io.containerd.runc.v2'
options = { BinaryName = '/usr/bin/nvidia-container-runtime', SystemdCgroup = true }
";

/// A STAND-IN for nvidia-ctk 1.13, which names devices one way for each run.
const OLD_NVIDIA_CTK: &str = r#"#!/bin/bash
names=index output=/dev/stdout
while [ $# != 0 ]; do
    case $1 in
    --version) echo "NVIDIA Container Toolkit CLI version 1.13.0"; exit ;;
    --device-name-strategy=*) names=${1#*=} ;;
    --device-name-strategy) names=$2 ;;
    --output=*) output=${1#*=} ;;
    --output) output=$2 ;;
    esac
    shift
done
cat "/run/node/$names.json" >"$output"
"#;

fn prepare(node: &Node) {
    node.write(CONFIG, runnable(node, ACK_CONFIG));
    node.write_program(
        "/usr/bin/nvidia-container-runtime",
        "#!/bin/sh\nexec runc \"$@\"\n",
    );
    node.remove(Driver::SPEC_PATH);
    node.remove("/opt/cdi-shim");
    for (names, other) in [("index", true), ("uuid", false)] {
        let mut spec = DRIVER.spec();
        let is_uuid = |name: &serde_json::Value| name.as_str().unwrap().starts_with("GPU-");
        let devices = spec["devices"].as_array_mut().unwrap();
        devices.retain(|it| it["name"] == json!("all") || is_uuid(&it["name"]) != other);
        node.write(format!("/run/node/{names}.json"), spec.to_string());
    }
}

fn assert_both_names_work(node: &Node) -> Result {
    node.served();
    let pod = node.pod().run()?;
    let request = format!("1,{}", DRIVER.uuid(6));
    let output = pod
        .container(&Image::debian(), &["nvidia-smi", "-L"])
        .gpus(&request)
        .run()?;
    assert_eq!(output.success(), DRIVER.listing(&[1, 6]));
    pod.remove()
}

#[test]
fn an_offline_install_over_nvidias_default_handler() -> Result {
    let node = start(stock().driver(DRIVER), prepare);
    node.sh(&format!("tar -xzf {} -C /opt", deliver(&node, ".tar.gz")));
    let (files, config, served) = (node.files(), node.read(CONFIG), node.served());

    assert_exit(
        &node.change(&["install"]),
        1,
        &["no usable CDI spec", "nvidia-smi"],
    );
    assert_exit(
        &node.change(&["install", "--dry-run"]),
        1,
        &["+runtime_path", "spec"],
    );
    node.write_program("/usr/bin/nvidia-ctk", OLD_NVIDIA_CTK);
    assert_exit(
        &node.change(&["install", "--dry-run"]),
        0,
        &["nvidia.yaml\" is generated"],
    );
    assert_eq!(
        (node.files(), node.list("/run/cdi")),
        (files.clone(), vec![])
    );
    let fails = ["install", "--restart-command=false"];
    assert_exit(&node.cli(&fails), 5, &["rolled back"]);
    assert_eq!(node.list("/run/cdi"), [""; 0], "a rollback takes the spec");
    node.change(&["install"]).success();
    assert_both_names_work(&node)?;
    node.assert_plain_pod_works("runc")?;

    // An upgrade of the node rewrites the config, and its reboot empties /run.
    node.kill_containerd();
    node.write(CONFIG, config);
    node.remove("/run/cdi");
    let unit = "/etc/systemd/system/cdi-shim.service";
    node.write(unit, packaging_file("ack-edge/cdi-shim.service"));
    // The node has none of the targets of a real boot.
    node.write(
        format!("{unit}.d/test.conf"),
        "[Unit]\nDefaultDependencies=no\n",
    );
    node.daemon_reload();
    node.systemctl("start cdi-shim");
    node.start_containerd();
    assert_both_names_work(&node)?;

    node.change(&["uninstall"]).success();
    assert_eq!((node.files(), node.served()), (files, served));
    Ok(())
}

#[test]
fn the_guard_judges_by_a_draft_of_the_spec() -> Result {
    let node = start(stock().driver(DRIVER), prepare);
    node.sh(&format!("tar -xzf {} -C /opt", deliver(&node, ".tar.gz")));
    node.write_program("/usr/bin/nvidia-ctk", OLD_NVIDIA_CTK);
    // Only a spec says that GPU 1 has this UUID.
    node.allocate(&[Allocation::new("fair", "main", &DRIVER.uuid(1))]);
    for name in ["fair", "greedy"] {
        let pod = node.pod().uid(name).namespace(name).run()?;
        let container = pod.script("exec sleep 1000").name("main");
        container.env("NVIDIA_VISIBLE_DEVICES=1").start()?;
    }
    let output = node.change(&["install"]);
    assert_exit(&output, 3, &["greedy/"]);
    assert!(!output.stderr.contains("fair/"), "{output:#?}");
    assert_eq!(node.list("/run/cdi"), [""; 0]);
    Ok(())
}
