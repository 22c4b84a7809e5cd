//! No GPU without an allocation.

mod agents;
mod cpu_node;

use testnode::{
    Allocation, ContainerBuilder, Driver, Handler, Node, Pod, Result, Shim, TaskBuilder,
};

use super::*;

const EVERY_GPU: &str = "0 1 2 3";

fn container<'a>(pod: &Pod<'a>, request: &str) -> ContainerBuilder<'a> {
    pod.script(GPUS).env(&asking(request))
}

/// A task marked as a kubelet's container is. Unlike a pod, it can reuse its name.
fn kubernetes_task<'a>(node: &'a Node, uid: &str, name: &str, request: &str) -> TaskBuilder<'a> {
    let annotations = [
        ("container-type", "container"),
        ("sandbox-namespace", "team"),
        ("sandbox-uid", uid),
        ("container-name", name),
    ];
    let log = format!("/var/lib/kubelet/pods/{uid}/containers/{name}/1f2e3d4c");
    node.write(&log, "");
    let task = node.script(GPUS).env(&asking(request));
    let task = task.bind(&log, "/dev/termination-log", "rw");
    annotations.iter().fold(task, |task, (key, value)| {
        task.annotation(&format!("io.kubernetes.cri.{key}"), value)
    })
}

#[test]
fn a_container_gets_its_allocation_and_no_more() -> Result {
    let node = mokka();
    node.allocate(&[
        Allocation::new("a", "init", &uuid(1)),
        Allocation::new("a", "main", &format!("{},{}", uuid(1), uuid(3))),
        Allocation::new("a", "greedy", &uuid(0)),
        // A time-sliced replica of the same GPU.
        Allocation::new("b", "main", &uuid(1))
            .resource("nvidia.com/gpu.shared", &format!("{}::1", uuid(1))),
        // A sharer's ids say nothing of the GPU that it chose.
        Allocation::new("b", "shared", &uuid(2)).resource("hami.io/vgpu", &uuid(0)),
    ]);
    let (a, b) = (node.pod().uid("a").run()?, node.pod().uid("b").run()?);
    assert_eq!(printed(container(&a, &uuid(1)).name("init").run()), "1");
    assert_eq!(printed(container(&a, "all").name("main").run()), "1 3");
    assert_eq!(printed(container(&b, "1").name("main").run()), "1");
    assert_eq!(printed(container(&b, "all").name("shared").run()), "2");
    let greedy = container(&a, &format!("0,{}", uuid(2)))
        .name("greedy")
        .run();
    assert_fails(
        greedy,
        &[
            &uuid(2),
            "not allocated",
            "guard.exempt-namespaces",
            SETTINGS,
        ],
    );

    let script = format!("{GPUS}; test ! -e /dev/nvidiactl; echo $CDI_SHIM_GUARD");
    for variable in [&*asking("all"), "CUDA_VERSION=8.0"] {
        let sidecar = b
            .script(&format!("set -e; {script}"))
            .env(variable)
            .run()?
            .success();
        assert!(sidecar.starts_with("\nno device was added"), "{sidecar}");
    }
    assert_logs(&node, "the kubelet allocated none");
    a.remove()?;
    b.remove()?;
    node.assert_clean();
    Ok(())
}

#[test]
fn it_holds_a_nodes_first_pod_and_nothing_but_the_kubelets() -> Result {
    let node = mokka();
    assert!(!node.exists(Allocation::CHECKPOINT));
    for pod in [node.pod(), node.pod().host_network()] {
        let pod = pod.run()?;
        // A volume in its place removes the kubelet's own `/etc/hosts`.
        let hiding = container(&pod, "all").mount("/etc/passwd", "/etc/hosts", true);
        assert_eq!(printed(hiding.run()), "");
        let line = r#"exempt-namespaces = ["kube-system", "default"]"#;
        assert_fails(container(&pod, "1").run(), &["not allocated", line]);
        pod.remove()?;
    }

    node.allocate(&[]);
    let by_crictl = node.pod().without_kubelet().run()?;
    let by_ctr = || printed(node.script(GPUS).env(&asking("all")).run());
    assert_eq!(printed(container(&by_crictl, "all").run()), EVERY_GPU);
    assert_eq!(by_ctr(), EVERY_GPU);
    node.write(SETTINGS, "[guard]\nmode = 'enforce'");
    assert_eq!(printed(container(&by_crictl, "all").run()), "");
    assert_eq!(by_ctr(), EVERY_GPU);
    by_crictl.remove()?;
    node.assert_clean();
    Ok(())
}

#[test]
fn it_finds_the_pod_where_containerd_gives_no_uid() {
    let node = mokka();
    node.allocate(&[Allocation::new("mine", "main", &uuid(3))]);
    let run = |uid, request| {
        let task = kubernetes_task(&node, uid, "main", request).spec(|spec| {
            let annotations = spec["annotations"].as_object_mut().unwrap();
            annotations.remove("io.kubernetes.cri.sandbox-uid").unwrap();
        });
        task.run()
    };
    assert_eq!(printed(run("mine", "all")), "3");
    assert_eq!(printed(run("yours", "all")), "");
    assert_fails(run("yours", "3"), &["not allocated"]);
    node.assert_clean();
}

#[test]
fn every_way_to_ask_is_guarded() {
    let node = mokka();
    node.allocate(&[Allocation::new("uid", "main", &uuid(1))]);
    node.write(
        SETTINGS,
        "swarm-resource = 'SWARM'\naccept-nvidia-visible-devices-as-volume-mounts = true",
    );
    let mut management = Driver::Mokka.spec();
    management["kind"] = "management.nvidia.com/gpu".into();
    node.write_yaml("/run/cdi/management.yaml", &management);
    node.sh("mkdir /dev/nvidia-caps-imex-channels; mknod /dev/nvidia-caps-imex-channels/channel0 c 241 0; mknod /dev/gdrdrv c 241 1");
    let task = |request| kubernetes_task(&node, "uid", "main", request);
    for way in [
        task("nvidia.com/gpu=2"),
        task("runtime.nvidia.com/gpu=2"),
        task("management.nvidia.com/gpu=2"),
        task("1").env("SWARM=2"),
        task("1").annotation("cdi.k8s.io/a", "nvidia.com/gpu=2"),
        task("1").bind("/dev/null", &format!("{MARKERS}/2"), "ro"),
        task("1").env("NVIDIA_IMEX_CHANNELS=0"),
    ] {
        assert_fails(way.run(), &["not allocated"]);
    }
    assert_eq!(printed(task("management.nvidia.com/gpu=all").run()), "1");
    let switched = task("1").env("NVIDIA_GDRCOPY=enabled");
    let switched = switched.spec(|spec| {
        spec["process"]["args"][2] = "test ! -e /dev/gdrdrv && echo $CDI_SHIM_GUARD".into()
    });
    assert!(printed(switched.run()).contains("NVIDIA_GDRCOPY=enabled is ignored"));
    node.assert_clean();
}

#[test]
fn a_sandbox_gets_nothing() -> Result {
    let handler =
        Handler::new("nvidia", Shim::Ours).setting("pod_annotations", vec!["cdi.k8s.io/*"]);
    let node = Node::builder()
        .driver(Driver::Mokka)
        .handler(handler)
        .start();
    let annotation = ("cdi.k8s.io/pod".into(), "nvidia.com/gpu=1".into());
    let pod = node
        .pod()
        .config(|it| it.annotations.extend([annotation]))
        .run()?;
    let config = node.read(format!("{}/config.json", node.bundle(&pod.id)));
    assert!(
        config.contains("cdi.k8s.io/pod") && !config.contains("/dev/nvidia"),
        "{config}"
    );
    assert_fails(pod.script(GPUS).run(), &["not allocated"]);
    node.allocate(&[Allocation::new(pod.uid(), "main", &uuid(1))]);
    assert_eq!(printed(pod.script(GPUS).name("main").run()), "1");
    pod.remove()?;
    node.assert_clean();
    Ok(())
}

#[test]
fn admins_and_listed_namespaces_are_exempt() -> Result {
    let node = mokka();
    node.allocate(&[]);
    let gpus_in = |namespace: &str, capability: &str| -> Result<String> {
        let pod = node.pod().namespace(namespace).run()?;
        let container = container(&pod, "all").security(|security| {
            let capabilities = security.capabilities.get_or_insert_default();
            capabilities.add_capabilities.push(capability.into());
        });
        let gpus = printed(container.run());
        pod.remove().map(|()| gpus)
    };
    assert_eq!(gpus_in("kube-system", "KILL")?, EVERY_GPU);
    assert_eq!(gpus_in("team", "SYS_ADMIN")?, EVERY_GPU);
    assert_eq!(gpus_in("team", "NET_ADMIN")?, "");
    node.write(SETTINGS, "[guard]\nexempt-namespaces = ['team']");
    assert_eq!(gpus_in("team", "KILL")?, EVERY_GPU);
    assert_eq!(gpus_in("kube-system", "KILL")?, "");
    node.assert_clean();
    Ok(())
}

#[test]
fn root_of_a_user_namespace_is_no_admin() {
    let node = mokka();
    node.allocate(&[Allocation::new("uid", "main", &uuid(2))]);
    let task = |request| {
        kubernetes_task(&node, "uid", "main", request).spec(|spec| {
            list(&mut spec["process"]["capabilities"]["bounding"]).push("CAP_SYS_ADMIN".into());
            list(&mut spec["linux"]["namespaces"]).push(serde_json::json!({"type": "user"}));
            // Root maps to itself, so that the image needs no other owner.
            let map = serde_json::json!([{"containerID": 0, "hostID": 0, "size": 65536}]);
            spec["linux"]["uidMappings"] = map.clone();
            spec["linux"]["gidMappings"] = map;
        })
    };
    assert_fails(task("1").run(), &["not allocated"]);
    assert_eq!(printed(task("all").run()), "2");
    node.assert_clean();
}

#[test]
fn an_unreadable_checkpoint_fails_guarded_gpu_creates_only() -> Result {
    let node = mokka();
    node.write(Allocation::CHECKPOINT, r#"{"Data":{"PodDeviceEn"#);
    let (pod, exempt) = (
        node.pod().run()?,
        node.pod().namespace("kube-system").run()?,
    );
    assert_fails(container(&pod, "all").run(), &[Allocation::CHECKPOINT]);
    assert_eq!(printed(container(&pod, "void").run()), "");
    assert_eq!(printed(container(&exempt, "2").run()), "2");
    assert_eq!(printed(node.script(GPUS).env(&asking("3")).run()), "3");
    pod.remove()?;
    exempt.remove()?;
    node.assert_clean();
    Ok(())
}

#[test]
fn one_setting_enforces_audits_or_switches_it_off() {
    let node = mokka();
    let run = |mode: &str| {
        node.write(SETTINGS, format!("[guard]\nmode = '{mode}'"));
        kubernetes_task(&node, "uid", "main", "2").run()
    };
    assert_fails(run("auto"), &["not allocated"]);
    assert_fails(run("enforce"), &["not allocated"]);
    assert_eq!(printed(run("off")), "2");
    assert_eq!(printed(run("audit")), "2");
    assert_logs(&node, "would be refused");
    node.assert_clean();
}
