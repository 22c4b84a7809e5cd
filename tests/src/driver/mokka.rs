//! A stand-in for the tree that Mokka's node agent stages.

use std::path::Path;

use serde_json::{Value, json};

use super::{Driver, Root, hook};
use crate::settings::{self, fixture};

const TREE: &str = "/var/lib/nvml-mock/driver";
const CONTROL_NODES: [(&str, u32, u32); 3] = [
    ("nvidiactl", 195, 255),
    ("nvidia-uvm", 510, 0),
    ("nvidia-uvm-tools", 510, 1),
];
const OTHER_PROGRAMS: [&str; 4] = [
    "/usr/local/bin/lsmod",
    "/usr/bin/nvidia-imex",
    "/usr/bin/nvidia-imex-ctl",
    "/usr/bin/nvidia-imex.real",
];
const SYSFS: [&str; 3] = ["/sys/devices", "/sys/bus/pci/devices", "/sys/module"];
const FABRIC_STATE: &str = "/var/lib/nvml-mock/fabric-state";

fn node(name: &str) -> Value {
    json!({"path": format!("/dev/{name}"), "hostPath": format!("{TREE}/dev/{name}")})
}

pub fn gpu_node(gpu: u32) -> Value {
    node(&format!("nvidia{gpu}"))
}

fn mount(source: &str, target: &str, access: &str) -> Value {
    let options = [access, "nosuid", "nodev", "bind", "rprivate"];
    json!({"hostPath": source, "containerPath": target, "options": options})
}

pub fn edits() -> Value {
    let from_tree = |path: &str| mount(&format!("{TREE}{path}"), path, "ro");
    let mut mounts = vec![
        from_tree("/usr/lib64/libnvidia-ml.so.1"),
        from_tree("/usr/bin/nvidia-smi"),
        mount(&format!("{TREE}/config"), "/etc/nvml-mock", "rw"),
        mount(FABRIC_STATE, FABRIC_STATE, "ro"),
    ];
    // A mount point cannot be made in sysfs, and a kernel without PCI lacks one of these.
    mounts.extend(
        SYSFS
            .into_iter()
            .filter(|path| Path::new(path).exists())
            .map(from_tree),
    );
    mounts.extend(OTHER_PROGRAMS.map(from_tree));
    json!({
        "deviceNodes": CONTROL_NODES.map(|(name, ..)| node(name)),
        "env": [
            "NVIDIA_VISIBLE_DEVICES=void",
            "MOCK_NVML_CONFIG=/etc/nvml-mock/config.yaml",
            "MOCK_NVML_OVERRIDES=/etc/nvml-mock/overrides.yaml",
            format!("MOCK_FABRICMANAGER_STATE_DIR={FABRIC_STATE}"),
        ],
        "hooks": [hook(&["update-ldcache", "--folder", "/usr/lib64"])],
        "mounts": mounts,
    })
}

pub fn install(root: &Root) {
    let in_tree = |path: &str| format!("{TREE}{path}");
    root.folder(FABRIC_STATE);
    for folder in SYSFS {
        root.folder(&in_tree(folder));
    }
    for program in OTHER_PROGRAMS {
        root.copy(&fixture("nvidia-smi"), &in_tree(program));
    }
    if let Some(real) = settings::mokka() {
        root.copy(&real.join("."), TREE);
    } else {
        root.copy(
            &fixture("mokka/libnvidia-ml.so.1"),
            &in_tree("/usr/lib64/libnvidia-ml.so.1"),
        );
        root.copy(&fixture("nvidia-smi"), &in_tree("/usr/bin/nvidia-smi"));
        root.write(
            &in_tree("/config/config.yaml"),
            "# A stand-in for Mokka's driver.\n",
        );
    }
    for (name, major, minor) in CONTROL_NODES {
        root.device(&in_tree(&format!("/dev/{name}")), major, minor);
    }
    for gpu in 0..Driver::Mokka.gpus() {
        root.device(&in_tree(&format!("/dev/nvidia{gpu}")), 195, gpu);
    }
}
