//! CUDA images on a node with no GPU.

use cdi::GuardMode;

use super::{checkpoint, field, from_cri, in_pod, listing, verdict};
use crate::fixture::{Node, SPEC, asking, assert_mentions, privileged, with_env};

fn add_pci_device(node: &Node, slot: u32, vendor: &str, class: &str) {
    let folder = format!("sys/bus/pci/devices/0000:{slot:02}:00.0");
    node.write(&format!("{folder}/vendor"), format!("{vendor}\n"));
    node.write(&format!("{folder}/class"), format!("{class}\n"));
}

/// It has another maker's display, a bridge of NVIDIA's, and specs of another kind.
fn cpu_node() -> Node {
    let node = Node::new();
    node.change_spec(|spec| spec["kind"] = "vendor.com/fpga".into());
    node.write("run/broken.yaml", "kind: vendor.com/nic\ndevices: [");
    node.remove("dev/nvidiactl");
    add_pci_device(&node, 1, "0x1a03", "0x030000");
    add_pci_device(&node, 2, "0x10de", "0x060400");
    node
}

#[test]
fn a_request_for_no_particular_gpu_is_ignored_in_every_mode() {
    let mut node = cpu_node();
    node.write("checkpoint", "");
    let (auto, enforce) = (GuardMode::Auto, GuardMode::Enforce);
    for mode in [auto, enforce, GuardMode::Audit, GuardMode::Off] {
        node.settings.guard.mode = mode;
        for request in [
            asking("all"),
            asking("none"),
            asking("management.nvidia.com/gpu=all"),
            with_env(&["CUDA_VERSION=8.0"]),
            with_env(&["NVIDIA_VISIBLE_DEVICES=all", "NVIDIA_IMEX_CHANNELS=0"]),
        ] {
            let pod = in_pod(request.clone());
            for config in [privileged(pod.clone()), pod, from_cri(request)] {
                assert_eq!(verdict(&node, &config), "no-gpu", "{config}");
                assert_eq!(node.edited(&config), config);
                let plan = node.plan(&config).unwrap();
                assert_mentions(&plan.warnings().concat(), &["no NVIDIA driver"]);
            }
        }
    }
}

#[test]
fn another_vendors_allocation_does_not_make_it_a_gpu_node() {
    let mut node = cpu_node();
    node.settings.guard.mode = GuardMode::Audit;
    let response = field(5, field(1, "vendor.com/fpga=0"));
    node.write("checkpoint", checkpoint("vendor.com/fpga", &response));
    assert_eq!(verdict(&node, &in_pod(asking("all"))), "no-gpu");
}

#[test]
fn whoever_counts_on_a_device_gets_an_error() {
    let node = cpu_node();
    for config in [
        asking("all"),
        privileged(in_pod(asking("0"))),
        privileged(in_pod(asking("other.com/gpu=all"))),
    ] {
        assert_mentions(&node.error(&config), &["unknown CDI device"]);
    }
    node.write("checkpoint", checkpoint("nvidia.com/gpu", &listing("1")));
    assert_mentions(&node.error(&in_pod(asking("all"))), &["unknown CDI device"]);
}

#[test]
fn a_node_that_waits_for_its_driver_fails_the_create() {
    let signs: [fn(&Node); 6] = [
        |node| add_pci_device(node, 3, "0x10de", "0x030200"),
        |node| add_pci_device(node, 3, "0x10de", "0x030000"),
        |node| node.write("var/lib/nvml-mock/driver/config", ""),
        |node| node.write("proc/driver/nvidia/version", ""),
        |node| node.link("dev/nvidiactl", "/dev/null"),
        |node| node.write(SPEC, "kind: nvidia.com/gpu\ndevices: ["),
    ];
    for add_sign in signs {
        let node = cpu_node();
        add_sign(&node);
        let agent = privileged(in_pod(asking("all")));
        assert_mentions(&node.error(&agent), &["nvidia.com/gpu=all"]);
        assert_eq!(verdict(&node, &in_pod(asking("all"))), "withheld");
    }
}
