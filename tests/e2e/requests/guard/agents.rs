//! Node agents, with the privileges and host mounts that their makers' manifests give them.

use super::*;

const PLUGINS: &str = "/var/lib/kubelet/device-plugins";
const RESOURCES: &str = "/var/lib/kubelet/pod-resources";
const FEATURES: &str = "/etc/kubernetes/node-feature-discovery/features.d";

/// A container with no capability, whose image asks for all.
fn unprivileged<'a>(pod: &Pod<'a>) -> ContainerBuilder<'a> {
    container(pod, "all").security(|security| {
        let capabilities = security.capabilities.get_or_insert_default();
        capabilities.drop_capabilities.push("ALL".into());
    })
}

#[test]
fn they_get_every_gpu_in_any_namespace_and_at_every_start() -> Result {
    let node = mokka();
    let pod = node.pod().namespace("infra").run()?;
    let run = |folder: &str, read_only| {
        printed(unprivileged(&pod).mount(folder, folder, read_only).run())
    };
    assert_eq!(run(PLUGINS, false), EVERY_GPU, "the device plugin");
    node.allocate(&[]);
    assert_eq!(run(PLUGINS, false), EVERY_GPU, "once it has registered");
    assert_eq!(run(FEATURES, false), EVERY_GPU, "GPU Feature Discovery");
    assert_eq!(run(RESOURCES, true), EVERY_GPU, "the DCGM exporter");
    assert_eq!(printed(unprivileged(&pod).run()), "", "config-manager");

    node.write(
        SETTINGS,
        "accept-nvidia-visible-devices-as-volume-mounts = true",
    );
    let datadog = unprivileged(&pod).mount(RESOURCES, RESOURCES, false);
    let datadog = datadog.mount("/dev/null", &format!("{MARKERS}/all"), false);
    assert_eq!(printed(datadog.run()), EVERY_GPU);
    pod.remove()?;
    node.assert_clean();
    Ok(())
}

#[test]
fn the_kubelets_root_may_be_a_link() -> Result {
    let node = mokka();
    node.sh(
        "cd /var/lib; umount kubelet; mkdir snap; mv kubelet snap; ln -sT snap/kubelet kubelet",
    );
    let pod = node.pod().run()?;
    let plugin = unprivileged(&pod).mount(PLUGINS, PLUGINS, false);
    assert_eq!(printed(plugin.run()), EVERY_GPU);
    assert_eq!(printed(unprivileged(&pod).run()), "");
    assert_eq!(printed(pod.script(GPUS).gpus("2").run()), "2");
    pod.remove()
}

#[test]
fn a_namespace_or_a_volume_of_the_right_name_gains_nothing() -> Result {
    let node = mokka();
    node.allocate(&[]);
    let pod = node.pod().namespace("gpu-feature-discovery").run()?;
    let volumes = format!("/var/lib/kubelet/pods/{}/volumes", pod.uid());
    let mut impostor = unprivileged(&pod);
    for folder in [PLUGINS, RESOURCES, FEATURES] {
        let name = folder.rsplit('/').next().unwrap();
        let source = format!("{volumes}/kubernetes.io~empty-dir/{name}");
        impostor = impostor.mount(&source, folder, false);
    }
    assert_eq!(printed(impostor.run()), "");
    pod.remove()
}
