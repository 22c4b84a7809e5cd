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

#[test]
fn under_the_default_runtime() -> Result {
    keeps_its_gpu_and_gains_none(settings::runc())
}

#[test]
fn under_crun() -> Result {
    keeps_its_gpu_and_gains_none(settings::crun())
}

fn keeps_its_gpu_and_gains_none(runtime: PathBuf) -> Result {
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

    node.daemon_reload();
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

    node.daemon_reload();
    assert_opens_only(&container, 2, "after an update and a reload");

    // crun writes a new limit to the cgroup without telling systemd.
    if node.has_systemd_cgroups() && node.sh("runc --version").starts_with("runc") {
        // systemd knows the limit, so it is the one that manages this cgroup.
        let property = if settings::cgroup_v2() {
            "MemoryMax"
        } else {
            "MemoryLimit"
        };
        let scope = format!("cri-containerd-{}.scope", container.id);
        let limit = node.systemctl(&format!("show --value --property {property} {scope}"));
        assert_eq!(limit.trim(), MEMORY_LIMIT.to_string());
    }

    pod.remove()?;
    node.assert_clean();
    Ok(())
}
