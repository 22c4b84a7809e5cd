//! systemd rebuilds a container's device filter from the rules that it was told of, which is how
//! containers lose GPUs that a hook added behind its back.

use std::path::PathBuf;

use k8s_cri::v1::{LinuxContainerResources, UpdateContainerResourcesRequest};
use testnode::{Container, Driver, Image, Node, Result, call, settings};

const MEMORY_LIMIT: i64 = 256 << 20;

/// No driver is behind the nodes, so an open that the cgroup allows gives ENXIO.
#[track_caller]
fn assert_opens_only(container: &Container, own: u32, when: &str) {
    let gpus = 0..Driver::Mokka.gpus();
    let paths: Vec<_> = gpus
        .clone()
        .map(|gpu| format!("/dev/nvidia{gpu}"))
        .collect();
    let mut command = vec!["probe", "open", "/dev/nvidiactl", "/dev/nvidia-uvm"];
    command.extend(paths.iter().map(String::as_str));
    let mut expected = vec!["ENXIO"; 2];
    expected.extend(gpus.map(|gpu| if gpu == own { "ENXIO" } else { "EPERM" }));
    let answers = container.exec(&command).expect("exec").success();
    assert_eq!(
        answers.lines().collect::<Vec<_>>(),
        expected,
        "{command:?} {when}"
    );
}

fn keeps_its_gpu_and_gains_none(runtime: PathBuf) -> Result {
    crate::assert_in_guest();
    let node = Node::builder().runc(runtime).driver(Driver::Mokka).start();
    let pod = node.pod().run()?;
    let container = pod
        .container(&Image::busybox(), &["probe", "pause"])
        .gpus(&Driver::Mokka.uuid(2))
        .start()?;
    // Making a node is allowed to any container. It fails if the node is there already.
    let others = "for gpu in 0 1 3; do mknod /dev/nvidia$gpu c 195 $gpu; done";
    container.exec(&["sh", "-ec", others])?.success();
    assert_opens_only(&container, 2, "at the start");

    node.sh("systemctl daemon-reload");
    assert_opens_only(&container, 2, "after a reload");

    let request = UpdateContainerResourcesRequest {
        container_id: container.id.clone(),
        linux: Some(LinuxContainerResources {
            memory_limit_in_bytes: MEMORY_LIMIT,
            cpuset_cpus: "0".into(),
            ..Default::default()
        }),
        ..Default::default()
    };
    call(node.cri().runtime().update_container_resources(request))?;
    assert_opens_only(&container, 2, "after an update");

    node.sh("systemctl daemon-reload");
    assert_opens_only(&container, 2, "after an update and a reload");

    // systemd knows the limit, so it is the one that manages this cgroup.
    let scope = format!("cri-containerd-{}.scope", container.id);
    let limit = node.sh(&format!(
        "systemctl show --value --property MemoryMax {scope}"
    ));
    assert_eq!(limit.trim(), MEMORY_LIMIT.to_string());

    pod.remove()?;
    node.assert_clean();
    Ok(())
}

#[test]
fn under_runc() -> Result {
    keeps_its_gpu_and_gains_none(settings::runc())
}

#[test]
fn under_debians_runc() -> Result {
    // A node hides the machine's own.
    let folder = tempfile::tempdir().expect("make a folder");
    let runc = folder.path().join("runc");
    std::fs::copy("/usr/sbin/runc", &runc).expect("copy runc");
    keeps_its_gpu_and_gains_none(runc)
}
