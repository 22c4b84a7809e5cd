mod cpu_node;
mod pods;

use base64::prelude::{BASE64_STANDARD, Engine};
use cdi::GuardMode;
use serde_json::{Value, json};

use crate::fixture::{Node, SPEC, asking, assert_mentions, nodes, privileged, push};

/// A protobuf field that holds bytes or a message.
fn field(tag: u32, content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::bytes::encode(tag, &content.as_ref().to_vec(), &mut bytes);
    bytes
}

fn pair(tag: u32, first: &str, second: &str) -> Vec<u8> {
    field(tag, [field(1, first), field(2, second)].concat())
}

pub fn listing(gpus: &str) -> Vec<u8> {
    pair(1, "NVIDIA_VISIBLE_DEVICES", gpus)
}

/// A checkpoint with one entry, for the container that [`in_pod`] describes.
pub fn checkpoint(resource: &str, response: &[u8]) -> String {
    let entry = json!({
        "PodUID": "uid", "ContainerName": "main", "ResourceName": resource,
        "DeviceIDs": {"-1": ["GPU-abc2"]}, "AllocResp": BASE64_STANDARD.encode(response),
    });
    json!({"Data": {"PodDeviceEntries": [entry], "RegisteredDevices": null}}).to_string()
}

fn allocating(response: &[u8]) -> Node {
    let node = Node::new();
    node.write("checkpoint", checkpoint("nvidia.com/gpu", response));
    node
}

/// As a kubelet creates it.
pub fn in_pod(config: Value) -> Value {
    let mut config = from_cri(config);
    config["linux"]["cgroupsPath"] = "kubepods-poduid.slice:cri-containerd:id".into();
    config
}

/// As `crictl` creates it.
fn from_cri(mut config: Value) -> Value {
    for (key, value) in [
        ("container-type", "container"),
        ("sandbox-uid", "uid"),
        ("sandbox-namespace", "team"),
        ("sandbox-name", "pod"),
        ("container-name", "main"),
    ] {
        config["annotations"][format!("io.kubernetes.cri.{key}")] = value.into();
    }
    config
}

fn mounting(mut config: Value, source: &str) -> Value {
    let mut mounts = config["mounts"].as_array().cloned().unwrap_or_default();
    let destination = format!("/volume{}", mounts.len());
    mounts.push(json!({"type": "bind", "source": source, "destination": destination}));
    config["mounts"] = mounts.into();
    config
}

fn outcome(node: &Node, config: Value) -> String {
    verdict(node, &in_pod(config))
}

/// The guard's verdict, and the GPU nodes that follow from it.
fn verdict(node: &Node, config: &Value) -> String {
    let verdict = cdi::verdict(&config.clone().into(), &node.settings)
        .unwrap()
        .unwrap();
    let gpus = node
        .plan(config)
        .map(|plan| nodes(&plan).replace("nvidiactl", ""));
    format!("{} {}", verdict.label(), gpus.unwrap_or_default())
        .trim()
        .into()
}

fn add_kind(node: &Node, kind: &str, change: impl FnOnce(&mut Value)) {
    let mut spec = node.spec();
    spec["kind"] = kind.into();
    change(&mut spec);
    node.write(
        &format!("run/{}.json", kind.replace('/', "-")),
        spec.to_string(),
    );
}

#[test]
fn every_form_of_allocation_is_read() {
    const PLUGIN_NAME: &str = "k8s.device-plugin.nvidia.com/gpu=GPU-abc1";
    let marker = pair(2, "/var/run/nvidia-container-devices/GPU-abc1", "/dev/null");
    for response in [
        listing("GPU-abc1"),
        listing("1,1"),
        [listing("/var/run/nvidia-container-devices"), marker].concat(),
        pair(4, "nvidia.cdi.k8s.io/plugin", PLUGIN_NAME),
        field(5, field(1, PLUGIN_NAME)),
        [listing("1"), field(5, field(1, PLUGIN_NAME))].concat(),
        pair(3, "/dev/nvidia1", "/dev/full"),
    ] {
        let node = Node::new();
        node.write("checkpoint", checkpoint("sharer.io/slice", &response));
        add_kind(&node, "k8s.device-plugin.nvidia.com/gpu", |_| ());
        add_kind(&node, "management.nvidia.com/gpu", |_| ());
        for (request, expected) in [
            ("all", "narrowed nvidia1"),
            ("management.nvidia.com/gpu=all", "narrowed nvidia1"),
            ("1", "allowed nvidia1"),
            ("gpu-ABC1", "allowed nvidia1"),
            ("runtime.nvidia.com/gpu=1", "allowed nvidia1"),
            ("none", "allowed"),
            ("GPU-abc2", "refused"),
            ("1,0", "refused"),
            ("k8s.device-plugin.nvidia.com/gpu=0", "refused"),
            ("no-such-device", "refused"),
        ] {
            let form = String::from_utf8_lossy(&response);
            assert_eq!(
                outcome(&node, asking(request)),
                expected,
                "{request} with {form:?}"
            );
        }
    }
}

#[test]
fn a_slice_is_not_its_gpu() {
    let node = allocating(&listing("MIG-a"));
    node.link("dev/nvidia-caps/nvidia-cap12", "/dev/urandom");
    node.change_spec(|spec| {
        for name in ["MIG-a", "0:0"] {
            let mut slice = node.device(name, &[0]);
            let capability = node.device_node("nvidia-caps/nvidia-cap12");
            push(&mut slice["containerEdits"]["deviceNodes"], capability);
            push(&mut spec["devices"], slice);
        }
    });
    assert_eq!(
        outcome(&node, asking("0:0")),
        "allowed nvidia-caps/nvidia-cap12 nvidia0"
    );
    assert_eq!(outcome(&node, asking("0")), "refused");
}

#[test]
fn other_vendors_are_guarded_too() {
    let node = allocating(&[listing("1"), field(5, field(1, "vendor.com/fpga=0"))].concat());
    add_kind(&node, "vendor.com/fpga", |spec| {
        let by_mount = json!({"mounts": [{"hostPath": "/dev", "containerPath": "/dev"}]});
        push(
            &mut spec["devices"],
            json!({"name": "raw", "containerEdits": by_mount}),
        );
    });
    for (request, expected) in [
        ("0", "allowed nvidia0"),
        ("all", "narrowed nvidia0"),
        ("1", "refused"),
        ("raw", "refused"),
        ("none", "refused"),
    ] {
        let config = asking(&format!("vendor.com/fpga={request}"));
        assert_eq!(outcome(&node, config), expected, "{request}");
    }
}

#[test]
fn extras_need_an_allocation_of_their_own() {
    let with = |variable: &str| {
        let mut config = asking("1");
        push(&mut config["process"]["env"], variable.into());
        config
    };
    let node = allocating(&listing("1"));
    node.link("dev/gdrdrv", "/dev/urandom");
    node.link("dev/nvidia-caps-imex-channels/channel0", "/dev/urandom");
    assert_eq!(
        outcome(&node, with("NVIDIA_GDRCOPY=enabled")),
        "narrowed nvidia1"
    );
    assert_eq!(outcome(&node, with("NVIDIA_IMEX_CHANNELS=0")), "refused");
    let extras = [
        pair(1, "NVIDIA_GDRCOPY", "enabled"),
        pair(1, "NVIDIA_IMEX_CHANNELS", "0"),
    ];
    let response = [listing("1"), extras.concat()].concat();
    node.write("checkpoint", checkpoint("nvidia.com/gpu", &response));
    assert_eq!(
        outcome(&node, with("NVIDIA_GDRCOPY=enabled")),
        "allowed gdrdrv nvidia1"
    );
    assert_mentions(
        &outcome(&node, with("NVIDIA_IMEX_CHANNELS=0")),
        &["allowed", "channel0"],
    );
}

#[test]
fn a_plugin_may_allocate_all() {
    let node = allocating(&listing("all"));
    assert_eq!(
        outcome(&node, asking("all")),
        "allowed nvidia0 nvidia1 nvidia2"
    );
    assert_eq!(outcome(&node, asking("2")), "allowed nvidia2");
}

#[test]
fn what_containerd_injected_may_be_named() {
    let node = allocating(&[]);
    let mut injected = node.edited(&asking("2"));
    injected["annotations"]["cdi.k8s.io/dra"] = "nvidia.com/gpu=2".into();
    let injected = in_pod(injected);
    assert_eq!(node.edited(&injected), injected);
    let mut more = injected.clone();
    more["annotations"]["cdi.k8s.io/dra"] = "nvidia.com/gpu=2,nvidia.com/gpu=0".into();
    assert_eq!(outcome(&node, more), "refused");
}

#[test]
fn a_withheld_request_needs_no_spec() {
    let node = allocating(&[]);
    node.remove(SPEC);
    let plan = node.create(&in_pod(asking("all"))).unwrap();
    let variables = Vec::from_iter(plan.edits.process.env());
    assert_eq!((variables.len(), variables[0].0), (1, cdi::GUARD_VARIABLE));
    assert_mentions(
        variables[0].1,
        &["team/pod", "nvidia.com/gpu", "guard.exempt-namespaces"],
    );
}

#[test]
fn it_enforces_before_any_plugin_has_run() {
    let node = Node::new();
    let check = || {
        assert_eq!(outcome(&node, asking("all")), "withheld");
        assert_eq!(outcome(&node, asking("0")), "refused");
    };
    check();
    let registered = json!({"Data": {"RegisteredDevices": {"vendor.com/nic": null}}});
    node.write("checkpoint", registered.to_string());
    check();
}

#[test]
fn a_pod_keeps_the_gpu_of_its_claim_and_gains_no_other() {
    let node = Node::new();
    let mut claimed = in_pod(node.edited(&asking("2")));
    for (request, expected) in [("all", "withheld"), ("2", "allowed"), ("0", "refused")] {
        claimed["process"] = asking(request)["process"].clone();
        assert!(verdict(&node, &claimed).starts_with(expected), "{request}");
        if expected != "refused" {
            assert_eq!(node.edited(&claimed)["linux"], claimed["linux"]);
        }
    }
}

#[test]
fn a_device_without_nodes_is_not_taken_for_injected() {
    let hook = |argument| json!({"hookName": "prestart", "path": "/hook", "args": [argument]});
    let node = Node::new();
    let devices = [
        ("groups", json!({"additionalGids": [44]})),
        ("cache", json!({"intelRdt": {"closID": "fast"}})),
        ("mine", json!({"hooks": [hook("mine")]})),
        ("yours", json!({"hooks": [hook("yours")]})),
    ];
    add_kind(&node, "vendor.com/thing", |spec| {
        let listed = devices.iter();
        let listed = listed.map(|(name, edits)| json!({"name": name, "containerEdits": edits}));
        spec["devices"] = listed.collect();
        spec["containerEdits"] = json!({});
    });
    let ask = |name| asking(&format!("vendor.com/thing={name}"));
    for (injected, _) in &devices {
        let mut config = node.edited(&ask(injected));
        for (name, _) in &devices {
            config["process"]["env"] = ask(name)["process"]["env"].clone();
            let expected = if name == injected {
                "allowed"
            } else {
                "refused"
            };
            assert_eq!(outcome(&node, config.clone()), expected, "{name}");
        }
    }
}

#[test]
fn a_bad_checkpoint_fails_closed() {
    let mut node = Node::new();
    let whole = checkpoint("nvidia.com/gpu", &listing("0"));
    let bad_response = checkpoint("nvidia.com/gpu", &[0x0a, 0x7f]);
    for content in ["", "{}", "null", &whole[..40], &bad_response] {
        node.write("checkpoint", content);
        node.settings.guard.mode = GuardMode::Auto;
        assert_mentions(
            &node.error(&in_pod(asking("all"))),
            &["kubelet's checkpoint"],
        );
        assert_eq!(outcome(&node, privileged(asking("0"))), "exempt nvidia0");
        node.settings.guard.mode = GuardMode::Audit;
        assert_eq!(outcome(&node, asking("0")), "audited nvidia0");
    }
}
