//! From a stock node to GPU pods and back, under a real kubelet. The two tests are one story, told
//! on one disk in two boots.

mod machine;
mod pod;

use std::fs;
use std::path::Path;

use serde_json::Value;
use testnode::{Driver, SHIM_PATH, eventually};

use self::machine::{CONFIG, CONFIG_PATH, cdi_shim, sh, step, uptime};
use self::pod::{Manifest, Pod};

const CHECKPOINT: &str = "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint";
const STOCK_SHIM: &str = "/usr/bin/containerd-shim-runc-v2";

/// Stands for Mokka's pod: `/run` is empty after a boot, until it has published the spec.
fn driver_pod() -> Manifest {
    let publish = "cp /staged/nvidia.yaml /cdi/.new && mv /cdi/.new /cdi/nvidia.yaml";
    Manifest::script("driver", publish)
        .host_path("/var/lib/nvml-mock", "/staged")
        .host_path("/run/cdi", "/cdi")
}

/// As in NVIDIA's manifest, it gets the driver from the default handler and has no capability. Its
/// namespace is not exempt, so the guard must know it by the kubelet's folder.
fn plugin_pod() -> Manifest {
    let sockets = "/var/lib/kubelet/device-plugins";
    Manifest::command("plugin", &["/plugin/device-plugin"])
        .namespace("gpu-agents")
        .all_gpus_by_variable()
        .without_capabilities()
        .host_path("/opt/plugin", "/plugin")
        .host_path(sockets, sockets)
}

fn gpu_pod(name: &str) -> Manifest {
    Manifest::script(name, "nvidia-smi -L").one_gpu()
}

/// What a CUDA image does in a pod that asked for no GPU.
fn greedy_pod(name: &str) -> Manifest {
    Manifest::script(name, "ls /dev | grep nvidia; command -v nvidia-smi").all_gpus_by_variable()
}

/// The kubelet's checkpoint; null until it has been written since the boot.
fn checkpoint() -> Value {
    let read = || {
        let age = fs::metadata(CHECKPOINT)
            .ok()?
            .modified()
            .ok()?
            .elapsed()
            .ok()?;
        let file: Value = serde_json::from_slice(&fs::read(CHECKPOINT).ok()?).ok()?;
        (age < uptime()).then(|| file["Data"].clone())
    };
    read().unwrap_or_default()
}

fn wait_for_the_plugin() {
    let offered = || {
        Some(
            checkpoint()["RegisteredDevices"]["nvidia.com/gpu"]
                .as_array()?
                .len(),
        )
    };
    eventually("the plugin offers four GPUs", || offered() == Some(4));
    step("the plugin offers four GPUs");
}

/// The GPU that the kubelet recorded for a pod, read without any code of the shim's.
fn allocated_gpu(pod: &Pod) -> u32 {
    let checkpoint = checkpoint();
    let entries = checkpoint["PodDeviceEntries"].as_array();
    let mut entries = entries.into_iter().flatten();
    let entry = entries.find(|entry| entry["PodUID"] == pod.uid());
    let ids = entry.expect("the pod has an allocation")["DeviceIDs"].to_string();
    let mut gpus = 0..Driver::Mokka.gpus();
    gpus.find(|&gpu| ids.contains(&Driver::Mokka.uuid(gpu)))
        .expect("a known GPU")
}

/// Starts two pods that ask for a GPU each and one that only sets the variable.
fn three_pods(suffix: &str) -> [Pod; 2] {
    let [first, second, greedy] = Manifest::start_all([
        gpu_pod(&format!("first{suffix}")),
        gpu_pod(&format!("second{suffix}")),
        greedy_pod(&format!("greedy{suffix}")),
    ]);
    for pod in [&first, &second] {
        step(&format!("{} logged {:?}", pod.name(), pod.log()));
        assert_eq!(pod.log(), Driver::Mokka.listing(&[allocated_gpu(pod)]));
        assert_eq!(pod.shim(), Path::new(SHIM_PATH));
    }
    assert_ne!(allocated_gpu(&first), allocated_gpu(&second));
    assert_eq!(greedy.log(), "");
    step(&format!("{} got no GPU", greedy.name()));
    [first, second]
}

/// The kubelet reads a pod's network counters through its pause process.
fn assert_kubelet_counts_traffic(pod: &Pod) {
    assert!(!pod.runc_made_its_sandbox());
    let sent = || {
        let line = pod.exec(&["grep", "eth0:", "/proc/net/dev"]);
        let bytes = line.split_whitespace().nth(9).expect("the bytes sent");
        bytes.parse::<u64>().expect("a number")
    };
    eventually("the new interface has announced itself", || sent() > 0);
    let at_least = sent();
    let reported = || {
        let stats = machine::kubelet_stats()?;
        let mut pods = stats["pods"].as_array()?.iter();
        pods.find(|it| it["podRef"]["uid"] == pod.uid())?["network"]["txBytes"].as_u64()
    };
    eventually("the kubelet reports the pod's traffic", || {
        reported() >= Some(at_least)
    });
    assert!(reported() <= Some(sent()));
    step("the kubelet reports the pod's network counters");
}

#[test]
fn before_the_reboot() {
    crate::assert_in_guest();
    machine::set_up();
    let [driver] = Manifest::start_all([driver_pod()]);
    assert_eq!(driver.shim(), Path::new(STOCK_SHIM));
    step("a pod runs on the stock node");

    cdi_shim("install");
    driver.assert_undisturbed();
    let daemon = sh("systemctl show --property MainPID containerd");
    cdi_shim("install");
    assert_eq!(sh("systemctl show --property MainPID containerd"), daemon);

    let [early] = Manifest::start_all([greedy_pod("early")]);
    assert_eq!(early.log(), "");
    step("a pod got no GPU before any plugin had run");

    plugin_pod().write();
    wait_for_the_plugin();
    let [first, second] = three_pods("");

    assert_kubelet_counts_traffic(&first);
    cdi_shim("doctor");
    let devices = cdi_shim("devices");
    for pod in [&first, &second] {
        let uuid = Driver::Mokka.uuid(allocated_gpu(pod));
        let row = devices.lines().find(|row| row.contains(&uuid));
        assert!(row.is_some_and(|row| row.contains(pod.name())), "{devices}");
    }
    let explanation = cdi_shim(&format!("explain --container {}", first.container_id()));
    assert!(explanation.contains(&format!("/dev/nvidia{}", allocated_gpu(&first))));
}

#[test]
fn after_the_reboot() {
    crate::assert_in_guest();
    // No controller replaces a static pod that the kubelet refused before the plugin was back.
    for name in ["first", "second"] {
        Manifest::remove(name);
    }
    // This one comes back by itself, ahead of the plugin.
    assert_eq!(Pod::wait_for("greedy").log(), "");
    step("greedy is back, with no GPU");
    wait_for_the_plugin();
    let [first, _] = three_pods("-again");
    let listing = first.log();

    cdi_shim("uninstall");
    assert_eq!(
        fs::read_to_string(CONFIG_PATH).expect("read the config"),
        CONFIG
    );
    let [ordinary] = Manifest::start_all([Manifest::script("ordinary", "echo hello")]);
    assert_eq!(ordinary.log(), "hello\n");
    assert_eq!(ordinary.shim(), Path::new(STOCK_SHIM));
    step("a new pod runs on the stock shim");

    first.assert_undisturbed();
    assert_eq!(first.exec(&["nvidia-smi", "-L"]), listing);
    Manifest::remove(first.name());
    eventually("the GPU pod is gone", || first.is_gone());
    step("a GPU pod from before went on, and could be removed");
}
