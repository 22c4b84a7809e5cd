//! `cdi-shim explain` against the container that it describes.

use std::collections::BTreeSet;

use k8s_cri::v1::CdiDevice;
use testnode::{Driver, Layer, Result, images};

use super::*;

/// The mount points, with links resolved, and then NVIDIA's nodes with their numbers.
const VIEW: &str = "cut -d' ' -f5 /proc/self/mountinfo; echo; for node in /dev/nvidia*; do
    printf '%s %d:%d\n' $node 0x$(stat -c %t $node) 0x$(stat -c %T $node); done";

#[test]
fn it_shows_what_the_container_has_whoever_injected_the_gpu_on_containerd_2() -> Result {
    let node = node(Driver::Generated);
    node.install(settings::dist().join("cdi-shim"), "/opt/cdi-shim");
    node.write(SETTINGS, "disabled-hooks = ['update-application-profile']");
    // One graphics file is gone from the host, and the image leaves no room for two more.
    node.remove("/usr/share/glvnd/egl_vendor.d/10_nvidia.json");
    let image = images::debian().layer(Layer::new().file("/etc/vulkan", ""));
    let pod = node.pod().run()?;
    let idle = || pod.container(&image, &["sleep", "1000"]);
    let name = "nvidia.com/gpu=2".into();
    for container in [
        idle().gpus("2"),
        idle().config(|config| config.cdi_devices.push(CdiDevice { name })),
    ] {
        let container = container.start()?;
        let explain = |format: &[&str]| {
            node.run(
                &[
                    &["/opt/cdi-shim", "explain", "--container", &container.id],
                    format,
                ]
                .concat(),
            )
            .success()
        };
        let explained: Value = serde_json::from_str(&explain(&["--json"])).unwrap();
        let each = |list: &Value| list.as_array().unwrap().clone();
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        assert_eq!(explained["basis"], "recorded");

        let view = container.exec(&["sh", "-ec", VIEW])?.success();
        let (mounts, nodes) = view.split_once("\n\n").unwrap();
        // The runtime adds mounts of its own below these.
        let is_listed = |path: &String| {
            path != "/" && !["/proc/", "/sys/"].iter().any(|it| path.starts_with(it))
        };
        let shown = each(&explained["mounts"])
            .into_iter()
            .map(|it| text(&it["destination"]));
        assert_eq!(
            Vec::from_iter(
                shown
                    .map(|path| path.replace("/var/run/", "/run/"))
                    .filter(is_listed)
            ),
            Vec::from_iter(mounts.lines().map(String::from).filter(is_listed))
        );
        let shown = [
            each(&explained["edits"]["devices"]),
            each(&explained["injectedNodes"]),
        ]
        .concat();
        let shown = shown
            .iter()
            .map(|it| format!("{} {}:{}", text(&it["path"]), it["major"], it["minor"]));
        assert_eq!(
            BTreeSet::from_iter(shown),
            nodes.lines().map(String::from).collect()
        );

        let steps = "create-symlinks, enable-cuda-compat, update-ldcache";
        assert_eq!(
            explained["hooks"],
            json!([format!("createContainer: the pass, for {steps}")])
        );
        assert!(
            !explained["edits"]
                .to_string()
                .contains("update-application-profile")
        );
        container
            .exec(&["test", "!", "-e", "/etc/nvidia"])?
            .success();
        let printed = explain(&[]);
        let (had, left_out) = printed.split_once("Left out").unwrap();
        for name in [
            "update-application-profile",
            "10_nvidia.json",
            "nvidia_icd.json",
            "nvidia_layers.json",
        ] {
            assert!(
                left_out.contains(name) && !had.contains(name),
                "{name} in {printed}"
            );
        }
    }
    pod.remove()?;
    node.assert_clean();
    Ok(())
}
