use cdi::{Mode, Source};
use serde_json::{Value, json};

use crate::fixture::{Node, asking, assert_mentions, privileged, push, with_env};

fn markers(names: &[&str]) -> Value {
    let mount = |name| {
        let destination = format!("/var/run/nvidia-container-devices{name}");
        json!({"source": "/dev/null", "destination": destination})
    };
    names.iter().map(mount).collect()
}

#[test]
fn values_of_the_variable() {
    let node = Node::new();
    let every = "nvidia0 nvidia1 nvidia2 nvidiactl";
    for (value, nodes) in [
        ("", ""),
        (" , ,", ""),
        ("void", ""),
        ("all,void", ""),
        ("all", every),
        ("1,all,none", every),
        ("none", "nvidiactl"),
        ("0,none,all", "nvidiactl"),
        ("1", "nvidia1 nvidiactl"),
        ("0,0", "nvidia0 nvidiactl"),
        (" 0 , 2,0\r", "nvidia0 nvidia2 nvidiactl"),
        ("gpu-ABC1,GPU-abc1,1", "nvidia1 nvidiactl"),
        ("nvidia.com/gpu=2,0", "nvidia0 nvidia2 nvidiactl"),
        ("runtime.nvidia.com/gpu=GPU-abc2", "nvidia2 nvidiactl"),
    ] {
        assert_eq!(node.nodes(&asking(value)), nodes, "{value:?}");
    }
    for value in ["3", "GPU-abc", "a/b=0", "MIG-GPU-abc0/1/0", "=", "é", "ALL"] {
        assert_mentions(&node.error(&asking(value)), &["unknown CDI device", value]);
    }
    let huge = Vec::from_iter((0..50_000).map(|index| format!("{index}{}", "x".repeat(200))));
    assert_mentions(&node.error(&asking(&huge.join(","))), &["limit is 8192"]);
    let error = node.error(&asking(&huge[..8192].join(",")));
    assert!(error.contains("8184 more") && error.len() < 2000, "{error}");
}

#[test]
fn the_last_entry_wins_and_legacy_images_ask_for_all() {
    let node = Node::new();
    let count = |env: &[&str]| node.plan(&with_env(env)).unwrap().edits.devices.len();
    assert_eq!(
        count(&["NVIDIA_VISIBLE_DEVICES=0", "NVIDIA_VISIBLE_DEVICES=void"]),
        0
    );
    assert_eq!(
        count(&["NVIDIA_VISIBLE_DEVICES_2=0", "NVIDIA_VISIBLE_DEVICES"]),
        0
    );
    assert_eq!(count(&["CUDA_VERSION=8.0"]), 4);
    assert_eq!(count(&["CUDA_VERSION=8.0", "NVIDIA_VISIBLE_DEVICES="]), 0);
    assert_eq!(
        count(&["CUDA_VERSION=12.4", "NVIDIA_REQUIRE_CUDA=cuda>=12.4"]),
        0
    );
}

#[test]
fn the_first_source_that_names_a_device_is_the_only_one() {
    let mut node = Node::new();
    let mut config = with_env(&["NVIDIA_VISIBLE_DEVICES=0", "DOCKER_RESOURCE_GPU=GPU-abc1"]);
    config["mounts"] = markers(&["/2"]);
    let outcome = |node: &Node, config: &Value| {
        let request = node.plan(config).unwrap().request.unwrap();
        (request.source, node.nodes(config).replace(" nvidiactl", ""))
    };
    assert_eq!(
        outcome(&node, &config),
        (Source::Environment, "nvidia0".into())
    );
    node.settings.swarm_variables = vec!["UNSET".into(), "DOCKER_RESOURCE_GPU".into()];
    assert_eq!(
        outcome(&node, &config),
        (Source::SwarmVariables, "nvidia1".into())
    );
    node.settings.accept_volume_mounts = true;
    assert_eq!(
        outcome(&node, &config),
        (Source::VolumeMounts, "nvidia2".into())
    );
    config["annotations"] = json!({"cdi.k8s.io/b": "nvidia.com/gpu=0", "cdi.k8s.io/a": "1"});
    assert_eq!(
        outcome(&node, &config).0,
        Source::VolumeMounts,
        "auto wants qualified names"
    );
    node.settings.mode = Mode::Cdi;
    assert_eq!(
        outcome(&node, &config),
        (Source::Annotations, "nvidia0 nvidia1".into())
    );
    assert_eq!(node.plan(&config).unwrap().devices[0].name, "1");
    node.settings.annotation_prefixes.clear();
    assert_eq!(outcome(&node, &config).0, Source::VolumeMounts);
}

#[test]
fn marker_mounts() {
    let mut node = Node::new();
    let mut config = asking("/var/run/nvidia-container-devices");
    assert_mentions(
        &node.error(&config),
        &["accept-nvidia-visible-devices-as-volume-mounts"],
    );
    node.settings.accept_volume_mounts = true;
    for (names, nodes) in [
        (&["/GPU-abc0/", "//1"][..], "nvidia0 nvidia1 nvidiactl"),
        (&["/cdi/nvidia.com/gpu/2"], "nvidia2 nvidiactl"),
        (&["/cdi/nvidia.com/gpu=2"], "nvidia2 nvidiactl"),
        (&["0", "", "/../0", "/cdi/nvidia.com", "/imex/0"], ""),
    ] {
        config["mounts"] = markers(names);
        assert_eq!(node.nodes(&config), nodes, "{names:?}");
    }
    config["mounts"] = markers(&["/0"]);
    config["mounts"][0]["source"] = "/var/lib/kubelet/pods/a/volume".into();
    assert_eq!(node.nodes(&config), "");
}

#[test]
fn the_variable_can_need_privilege() {
    let mut node = Node::new();
    node.settings.accept_env_when_unprivileged = false;
    let ignored = node.plan(&asking("0")).unwrap();
    assert!(ignored.is_empty());
    assert_mentions(&ignored.warnings()[0], &["CAP_SYS_ADMIN"]);
    let mut config = privileged(asking("0"));
    assert_eq!(node.nodes(&config), "nvidia0 nvidiactl");
    config["linux"]["namespaces"] = json!([{"type": "user"}]);
    assert!(node.plan(&config).unwrap().is_empty());
}

#[test]
fn kinds_can_be_limited() {
    let mut node = Node::new();
    node.settings.allowed_kinds = Some(vec!["nvidia.com/gpu".into()]);
    assert_eq!(node.nodes(&asking("0")), "nvidia0 nvidiactl");
    let error = node.error(&asking("management.nvidia.com/gpu=all"));
    assert_mentions(&error, &["management.nvidia.com/gpu=all", "allowed-kinds"]);
}

#[test]
fn all_and_none_need_no_definition_but_may_have_one() {
    let node = Node::new();
    node.change_spec(|spec| drop(spec["devices"].as_array_mut().unwrap().pop()));
    assert_eq!(
        node.nodes(&asking("all")),
        "nvidia0 nvidia1 nvidia2 nvidiactl"
    );
    node.change_spec(|spec| {
        spec["devices"][6] = node.device("all", &[1]);
        push(&mut spec["devices"], node.device("none", &[2]));
    });
    assert_eq!(node.nodes(&asking("all")), "nvidia1 nvidiactl");
    assert_eq!(node.nodes(&asking("none")), "nvidia2 nvidiactl");
}

#[test]
fn extras_are_served_where_the_toolkit_would_generate() {
    let mut node = Node::new();
    node.link("dev/gdrdrv", "/dev/urandom");
    node.link("dev/nvidia-caps-imex-channels/channel3", "/dev/urandom");
    let config = |gpu: &str, channels: &str| {
        let gpu = format!("NVIDIA_VISIBLE_DEVICES={gpu}");
        let channels = format!("NVIDIA_IMEX_CHANNELS={channels}");
        with_env(&[&gpu, &channels, "NVIDIA_GDRCOPY=enabled"])
    };
    let served = "gdrdrv nvidia-caps-imex-channels/channel3 nvidia0 nvidiactl";
    assert_eq!(node.nodes(&config("0", "3")), served);
    assert_eq!(node.nodes(&config("0", "all")), "gdrdrv nvidia0 nvidiactl");
    assert_eq!(node.nodes(&config("void", "3")), "");
    assert_mentions(
        &node.error(&config("0", "999999")),
        &["no IMEX channel 999999"],
    );
    assert_mentions(&node.error(&config("0", "../../mem")), &["is not a number"]);
    node.settings.mode = Mode::Cdi;
    assert_eq!(node.nodes(&config("0", "3")), "nvidia0 nvidiactl");
    assert_eq!(node.nodes(&config("runtime.nvidia.com/gpu=0", "3")), served);
}
