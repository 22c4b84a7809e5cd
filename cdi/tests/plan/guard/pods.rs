//! Whose container it is, and what its author can and cannot make it seem.

use cdi::{Decision, GuardMode};
use serde_json::{Value, json};

use super::{allocating, checkpoint, from_cri, in_pod, listing, mounting, verdict};
use crate::fixture::{Node, asking, assert_mentions, privileged};

const UID: &str = "0a1b2c3d-0000-4000-8000-00000000000e";
const UID_KEY: &str = "io.kubernetes.cri.sandbox-uid";

/// A node on which the container `main` of this pod has GPU 1.
fn node_with_pod(uid: &str) -> Node {
    let node = Node::new();
    let record = checkpoint("nvidia.com/gpu", &listing("1"));
    node.write("checkpoint", record.replace("\"uid\"", &format!("{uid:?}")));
    node
}

fn in_cgroup(mut config: Value, path: &str) -> Value {
    config["linux"]["cgroupsPath"] = path.into();
    config
}

/// A container of CRI that asks for all. Old releases of containerd give no UID.
fn greedy(uid: Option<&str>) -> Value {
    let mut config = from_cri(asking("all"));
    config["annotations"][UID_KEY] = uid.into();
    config
}

#[test]
fn any_mark_of_a_kubelet_is_enough_and_tells_the_pod() {
    let static_uid = "5f4dcc3b5aa765d61d8327deb882cf99";
    for uid in [UID, static_uid] {
        let node = node_with_pod(uid);
        let escaped = uid.replace('-', "_");
        let cgroups = [
            format!("kubepods-pod{escaped}.slice:cri-containerd:id"),
            format!("kubepods-besteffort-pod{escaped}.slice:cri-containerd:id"),
            format!("kubelet-kubepods-burstable-pod{escaped}.slice:cri-containerd:id"),
            format!("/kubepods/pod{uid}/id"),
            format!("/kubelet/kubepods/besteffort/pod{uid}/id"),
            format!("/kubepods/burstable/podouter/k3s/kubepods/burstable/pod{uid}/id"),
        ];
        let sources = [
            format!("/var/lib/kubelet/pods/{uid}/etc-hosts"),
            format!("/var/lib/k0s/kubelet/pods/{uid}/containers/main/1f2e3d4c"),
            format!("/data/pods/k/pods/{uid}/volumes/kubernetes.io~projected/token"),
            format!("/var/lib/kubelet/pods/{uid}/volume-subpaths/config/main/0"),
        ];
        for given in [Some(uid), None] {
            let by_cgroup = cgroups.iter().map(|it| in_cgroup(greedy(given), it));
            let by_mount = sources.iter().map(|it| mounting(greedy(given), it));
            for config in by_cgroup.chain(by_mount) {
                assert_eq!(verdict(&node, &config), "narrowed nvidia1", "{config}");
            }
        }
    }
}

#[test]
fn a_pod_with_neither_cgroup_nor_mount_still_has_its_folder() {
    let mut node = Node::new();
    node.settings.guard.checkpoint = node.path("kubelet/device-plugins/checkpoint");
    node.write(&format!("kubelet/pods/{UID}/etc-hosts"), "");
    assert_eq!(verdict(&node, &greedy(Some(UID))), "withheld");
}

#[test]
fn only_enforce_holds_what_no_kubelet_created() {
    let mut node = node_with_pod("other");
    let by_hand = [
        greedy(None),
        greedy(Some(UID)),
        in_cgroup(greedy(Some(UID)), "system.slice:cri-containerd:id"),
        in_cgroup(greedy(Some(UID)), "/kubepods/burstable/podci/job/k8s.io/id"),
        mounting(greedy(Some(UID)), "/var/lib/kubelet/pods/other/etc-hosts"),
    ];
    let outside = [
        asking("all"),
        in_cgroup(asking("all"), &format!("/kubepods/pod{UID}/id")),
        mounting(asking("all"), "/k/pods/other/containers/main/1f2e3d4c"),
    ];
    for config in by_hand.iter().chain(&outside) {
        let all = "unguarded nvidia0 nvidia1 nvidia2";
        assert_eq!(verdict(&node, config), all, "{config}");
    }
    node.settings.guard.mode = GuardMode::Enforce;
    for config in &by_hand {
        assert_eq!(verdict(&node, config), "withheld", "{config}");
    }
    for config in &outside {
        assert!(verdict(&node, config).starts_with("unguarded"), "{config}");
    }
}

#[test]
fn a_kubelet_that_runs_pods_through_docker_is_known_too() {
    let config = in_cgroup(asking("all"), &format!("/kubepods/pod{UID}/id"));
    let config = mounting(config, &format!("/k/pods/{UID}/containers/main/1f2e3d4c"));
    assert_eq!(verdict(&node_with_pod(UID), &config), "narrowed nvidia1");
}

#[test]
fn no_pod_can_pose_as_another() {
    let node = node_with_pod(UID);
    let own_log = "/var/lib/kubelet/pods/thief/containers/main/1f2e3d4c";
    let thief = |uid| mounting(greedy(uid), own_log);
    let subpath = format!("/var/lib/kubelet/pods/thief/volume-subpaths/pods/{UID}/0");
    let victims = format!("/var/lib/kubelet/pods/{UID}/etc-hosts");
    for config in [
        in_cgroup(thief(Some(UID)), "/kubepods/podthief/id"),
        mounting(thief(None), &subpath),
        mounting(thief(None), &victims),
        mounting(thief(Some("thief")), &victims),
    ] {
        assert_eq!(verdict(&node, &config), "withheld", "{config}");
    }
    // An ephemeral container shares the pod, and has a name of its own.
    let mut debugger = in_cgroup(greedy(Some(UID)), &format!("/kubepods/pod{UID}/id"));
    debugger["annotations"]["io.kubernetes.cri.container-name"] = "debugger".into();
    assert_eq!(verdict(&node, &debugger), "withheld");
}

/// A container of a kubelet with this root folder, which mounts `source` and asks for all.
fn holding(root: &str, source: &str) -> Value {
    let log = format!("{root}/pods/uid/containers/main/1f2e3d4c");
    mounting(mounting(in_pod(asking("all")), &log), source)
}

#[test]
fn a_node_agent_is_known_by_its_host_folder() {
    const FEATURES: &str = "/etc/kubernetes/node-feature-discovery";
    let microk8s = "/var/snap/microk8s/common/var/lib/kubelet";
    let node = Node::new();
    for record in [checkpoint("nvidia.com/gpu", &listing("1")), "{".into()] {
        node.write("checkpoint", record);
        for root in ["/var/lib/kubelet", "/var/lib/k0s/kubelet", microk8s] {
            for source in [
                "/var/lib/kubelet/device-plugins",
                "/var/lib/kubelet/device-plugins/",
                &format!("{root}/device-plugins"),
                &format!("{root}/pod-resources"),
                &format!("{root}/pod-resources/kubelet.sock"),
                FEATURES,
                &format!("{FEATURES}/features.d"),
            ] {
                let all = "exempt nvidia0 nvidia1 nvidia2";
                assert_eq!(verdict(&node, &holding(root, source)), all, "{source}");
            }
        }
    }
}

#[test]
fn an_agents_folder_may_lie_behind_a_link() {
    let mut node = Node::new();
    node.write("disk/plugins/kubelet.sock", "");
    node.link("kubelet/device-plugins", "../disk/plugins");
    node.settings.guard.checkpoint = node.path("kubelet/device-plugins/checkpoint");
    let source = node.path("disk/plugins").canonicalize().unwrap();
    let config = mounting(in_pod(asking("2")), source.to_str().unwrap());
    assert_eq!(verdict(&node, &config), "exempt nvidia2");
}

#[test]
fn nothing_else_passes_for_an_agents_folder() {
    const ROOT: &str = "/var/lib/kubelet";
    const IMAGE: &str = "/run/containerd/io.containerd.grpc.v1.cri/image-volumes/pod/digest";
    let node = Node::new();
    let own = format!("{ROOT}/pods/uid");
    let mut configs = Vec::from(
        [
            &format!("{own}/volumes/kubernetes.io~empty-dir/device-plugins"),
            &format!("{own}/volumes/kubernetes.io~configmap/pod-resources"),
            &format!("{own}/volume-subpaths/kubelet/device-plugins/0"),
            &format!("{IMAGE}{ROOT}/device-plugins"),
            &format!("{IMAGE}/etc/kubernetes/node-feature-discovery/features.d"),
            "/opt/local-path-provisioner/kubelet/pod-resources",
            "/var/lib/kubelet/device-plugins-mine",
            "/var/lib/kubelet/device-plugins/sharer/client.sock",
            ROOT,
            "/",
        ]
        .map(|source| holding(ROOT, source)),
    );
    // The author stages a second kubelet root, in an image or in a host folder that is open to them.
    let staged = |config, root: &str| {
        let config = mounting(config, &format!("{root}/pods/uid/etc-hosts"));
        mounting(config, &format!("{root}/pod-resources"))
    };
    configs.push(staged(in_pod(asking("all")), IMAGE));
    configs.push(staged(holding(ROOT, "/scratch"), "/scratch"));
    let mut at_that_path = holding(ROOT, "/scratch");
    at_that_path["mounts"][1]["destination"] = json!(format!("{ROOT}/device-plugins"));
    configs.push(at_that_path);
    for config in configs {
        assert_eq!(verdict(&node, &config), "withheld", "{config}");
    }
}

fn in_namespace(request: &str, namespace: &str) -> Value {
    let mut config = in_pod(asking(request));
    config["annotations"]["io.kubernetes.cri.sandbox-namespace"] = namespace.into();
    config
}

#[test]
fn no_namespace_that_can_be_created_is_exempt() {
    let node = Node::new();
    let ask = |namespace| verdict(&node, &in_namespace("0", namespace));
    assert_eq!(ask("kube-system"), "exempt nvidia0");
    for namespace in [
        "nvidia-device-plugin",
        "gpu-feature-discovery",
        "gpu-operator",
        "mokka",
    ] {
        assert_eq!(ask(namespace), "refused", "{namespace}");
    }
}

#[test]
fn advice_on_a_list_is_a_line_that_keeps_the_rest() {
    let mut node = Node::new();
    let paste = |node: &Node, table: &str, key: &str, config: &Value| {
        let error = node.error(config);
        let line = &error[error.rfind(&format!("{key} = [")).expect(&error)..];
        node.write("own.toml", format!("{table}\n{line}"));
        let loaded = cdi::Settings::load_from(&node.path("none"), &node.path("own.toml"));
        loaded.checked().unwrap()
    };
    let mut expected = vec!["kube-system"];
    for namespace in ["team", "odd\"] #\\"] {
        let config = in_namespace("0", namespace);
        let pasted = paste(&node, "[guard]", "exempt-namespaces", &config);
        expected.push(namespace);
        assert_eq!(pasted.guard.exempt_namespaces, expected);
        node.settings.guard.exempt_namespaces = pasted.guard.exempt_namespaces;
        assert_eq!(verdict(&node, &config), "exempt nvidia0");
    }
    node.settings.allowed_kinds = Some(vec!["a.com/b".into()]);
    let request = asking("0,c.com/d=0,1");
    let kinds = paste(&node, "", "allowed-kinds", &request).allowed_kinds;
    assert_eq!(kinds.unwrap(), ["a.com/b", "nvidia.com/gpu", "c.com/d"]);
}

#[test]
fn an_audit_says_what_enforcing_does() {
    let cut_short = Node::new();
    cut_short.write("checkpoint", "{\"Data\":");
    for mut node in [Node::new(), allocating(&listing("1")), cut_short] {
        for request in ["all", "1", "2", "none"] {
            for config in [
                in_pod(asking(request)),
                from_cri(asking(request)),
                asking(request),
                privileged(in_pod(asking(request))),
                mounting(in_pod(asking(request)), "/var/lib/kubelet/pod-resources"),
            ] {
                let [enforced, audited] = [GuardMode::Enforce, GuardMode::Audit].map(|mode| {
                    node.settings.guard.mode = mode;
                    let decision = cdi::verdict(&config.clone().into(), &node.settings);
                    decision.unwrap().unwrap()
                });
                if enforced.restricts() {
                    assert_eq!(audited, Decision::Audited(format!("would be {enforced}")));
                    let warnings = node.plan(&config).unwrap().warnings().join("\n");
                    assert_mentions(&warnings, &[enforced.reason()]);
                } else {
                    assert_eq!(audited, enforced);
                }
                assert_eq!(node.nodes(&config), node.nodes(&asking(request)));
            }
        }
    }
}

#[test]
fn settings_with_the_key_of_the_first_release_still_load() {
    let node = Node::new();
    let file = "version = 1\n[guard]\narmed-marker = '/var/lib/cdi-shim/guard-armed'\n";
    node.write("own.toml", file);
    let loaded = cdi::Settings::load_from(&node.path("none"), &node.path("own.toml"));
    assert_eq!(loaded.checked().unwrap().guard, Default::default());
}
