//! The device plugin's list strategies, as the kubelet passes each on through CRI.

use k8s_cri::v1::{CdiDevice, Device};
use testnode::{Allocation, ContainerBuilder, Driver, Handler, Image, Node, Result, Shim};

use super::*;

const KIND: &str = "k8s.device-plugin.nvidia.com/gpu";

/// containerd forwards annotations as the GPU Operator has it do, and injects CDI devices itself.
fn node() -> Node {
    let forwarded = vec!["cdi.k8s.io/*", "nvidia.cdi.k8s.io/*"];
    let handler = Handler::new("nvidia", Shim::Ours).setting("container_annotations", forwarded);
    let node = Node::builder().driver(Driver::Mokka).handler(handler);
    let node = node.cri_setting("enable_cdi", true).prepare();
    let mut spec = Driver::Mokka.spec();
    spec["kind"] = KIND.into();
    list(&mut spec["devices"]).retain(|device| device["name"].as_str().unwrap().starts_with("GPU"));
    let own_hook = serde_json::json!({
        "hookName": "createRuntime", "path": "/bin/sh", "args": ["sh", "-c", "echo ran >>/run/hook-runs"],
    });
    list(&mut spec["containerEdits"]["hooks"]).push(own_hook);
    node.write("/run/cdi/plugin.json", spec.to_string());
    node.start_containerd();
    node
}

/// Runs a CUDA-style image with GPU 1 allocated, and checks that it has that GPU just once.
fn assert_gets_its_gpu(
    node: &Node,
    allocate: impl FnOnce(Allocation) -> Allocation,
    pass_on: impl FnOnce(ContainerBuilder) -> ContainerBuilder,
) -> Result {
    node.allocate(&[allocate(Allocation::empty("uid", "main"))]);
    let pod = node.pod().uid("uid").run()?;
    let image = Image::debian().named("cuda").env(&asking("all"));
    let script = "nvidia-smi -L; grep -c ' /usr/bin/nvidia-smi ' /proc/self/mountinfo";
    let container = pod.container(&image, &["sh", "-c", script]).name("main");
    assert_eq!(
        pass_on(container).run()?.success(),
        Driver::Mokka.listing(&[1]) + "1\n"
    );
    pod.remove()?;
    node.assert_clean();
    Ok(())
}

fn annotate<'a>(container: ContainerBuilder<'a>, key: &str, value: &str) -> ContainerBuilder<'a> {
    container.config(|config| drop(config.annotations.insert(key.into(), value.into())))
}

#[test]
fn envvar_with_device_specs_passed() -> Result {
    let passed = ["nvidia1", "nvidiactl"].map(|name| Device {
        container_path: format!("/dev/{name}"),
        host_path: format!("/var/lib/nvml-mock/driver/dev/{name}"),
        permissions: "rw".into(),
    });
    assert_gets_its_gpu(
        &node(),
        |answer| answer.env("NVIDIA_VISIBLE_DEVICES", &uuid(1)),
        |container| {
            container
                .env(&asking(&uuid(1)))
                .config(|it| it.devices.extend(passed))
        },
    )
}

#[test]
fn volume_mounts() -> Result {
    let node = node();
    node.write(
        TOOLKIT_SETTINGS,
        "accept-nvidia-visible-devices-as-volume-mounts = true",
    );
    let marker = format!("{MARKERS}/{}", uuid(1));
    assert_gets_its_gpu(
        &node,
        |answer| {
            answer
                .env("NVIDIA_VISIBLE_DEVICES", MARKERS)
                .mount("/dev/null", &marker)
        },
        |container| {
            container
                .env(&asking(MARKERS))
                .mount("/dev/null", &marker, false)
        },
    )
}

#[test]
fn cdi_annotations_are_injected_once_by_whoever_reads_them() -> Result {
    let node = node();
    node.write(
        SETTINGS,
        "annotation-prefixes = ['cdi.k8s.io/', 'nvidia.cdi.k8s.io/']",
    );
    let name = format!("{KIND}={}", uuid(1));
    // containerd and the shim both read the first, and only the shim reads the second.
    for key in ["cdi.k8s.io/plugin_id", "nvidia.cdi.k8s.io/plugin_id"] {
        assert_gets_its_gpu(
            &node,
            |answer| answer.annotation(key, &name),
            |container| annotate(container, key, &name),
        )?;
    }
    assert_eq!(node.read("/run/hook-runs"), "ran\nran\n");
    Ok(())
}

#[test]
fn cdi_cri_and_dra_are_left_as_containerd_made_them() -> Result {
    let node = node();
    let name = format!("{KIND}={}", uuid(1));
    fn natively(container: ContainerBuilder) -> ContainerBuilder {
        let name = format!("{KIND}={}", uuid(1));
        container.config(|config| config.cdi_devices.push(CdiDevice { name }))
    }
    // containerd 1.6 has no CDI of its own. There the image's `all` means the allocation.
    assert_gets_its_gpu(&node, |answer| answer.cdi_device(&name), natively)?;
    let mut runs = 1;
    if node.version() >= (1, 7) {
        // A DRA driver's claims are not in the checkpoint.
        assert_gets_its_gpu(&node, |nothing| nothing, natively)?;
        assert_gets_its_gpu(
            &node,
            |nothing| nothing,
            |it| annotate(it, "cdi.k8s.io/dra", &name),
        )?;
        runs += 2;
    }
    assert_eq!(node.read("/run/hook-runs"), "ran\n".repeat(runs));
    Ok(())
}
