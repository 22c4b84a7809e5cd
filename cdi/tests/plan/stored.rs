//! What release 0.1.0 stored opens whole.

use std::fs;
use std::path::{Path, PathBuf};

use cdi::oci::bundle;
use cdi::{GuardMode, Mode, Plan, Settings};
use hooks::input::PassInput;
use serde_json::{Value, json};

fn stored(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../tests/fixtures/0.1.0")
        .join(name)
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// A later release may add keys, but must give back each one that was stored.
#[track_caller]
fn assert_whole(stored: &Value, read: &Value, place: &str) {
    match (stored, read) {
        (Value::Object(stored), Value::Object(_)) => {
            for (key, value) in stored {
                assert_whole(value, &read[key], &format!("{place}.{key}"));
            }
        }
        (Value::Array(stored), Value::Array(read)) if stored.len() == read.len() => {
            for (index, (stored, read)) in stored.iter().zip(read).enumerate() {
                assert_whole(stored, read, &format!("{place}[{index}]"));
            }
        }
        _ => assert_eq!(stored, read, "{place}"),
    }
}

/// `arguments` are a hook's: the program, the subcommand, the version and the input.
#[track_caller]
fn assert_pass_input_is_whole(arguments: &Value) -> PassInput {
    let arguments: Vec<String> = serde_json::from_value(arguments.clone()).unwrap();
    assert_eq!(arguments[1], hooks::SUBCOMMAND);
    let input = PassInput::from_arguments(arguments[2..].iter().cloned()).unwrap();
    let stored = serde_json::from_str(&arguments[3..].concat()).unwrap();
    assert_whole(&stored, &json!(input), "input");
    input
}

#[test]
fn settings_with_every_key() {
    let read = Settings::load_from(&stored("none"), &stored("settings.toml"));
    let read = read.checked().unwrap();
    let found = json!({
        "shortcuts": [read.shortcuts, read.sandbox_shortcut],
        "hooks": read.disabled_hooks,
        "folders": read.spec_dirs,
        "kinds": [read.default_kind, read.allowed_kinds],
        "prefixes": read.annotation_prefixes,
        "mounts": read.accept_volume_mounts,
        "unprivileged": read.accept_env_when_unprivileged,
        "swarm": read.swarm_variables,
        "no imex": read.ignore_imex_requests,
        "programs": [read.runtimes, read.nvidia_ctk],
        "root": read.driver_root,
        "exempt": read.guard.exempt_namespaces,
        "checkpoint": read.guard.checkpoint,
    });
    let expected = json!({
        "shortcuts": [false, false],
        "hooks": ["enable-cuda-compat", "chmod"],
        "folders": ["/opt/cdi", "/run/cdi"],
        "kinds": ["example.com/gpu", ["example.com/gpu", "nvidia.com/gpu"]],
        "prefixes": ["nvidia.cdi.k8s.io/"],
        "mounts": true,
        "unprivileged": false,
        "swarm": ["DOCKER_RESOURCE_GPU", "OTHER_GPU"],
        "no imex": true,
        "programs": [["crun", "/usr/sbin/runc"], "/opt/nvidia/nvidia-ctk"],
        "root": "/run/nvidia/driver",
        "exempt": ["kube-system", "monitoring"],
        "checkpoint": "/data/kubelet/device-plugins/kubelet_internal_checkpoint",
    });
    assert_eq!(found, expected);
    assert_eq!((read.mode, read.guard.mode), (Mode::Cdi, GuardMode::Audit));
}

#[test]
fn the_plan_of_each_verdict() {
    for name in ["audited", "narrowed", "unguarded", "withheld"] {
        let (file, folder) = (
            stored(&format!("plans/{name}.json")),
            tempfile::tempdir().unwrap(),
        );
        fs::copy(&file, folder.path().join(bundle::PLAN)).unwrap();
        let plan = Plan::recorded(folder.path()).unwrap().unwrap();
        assert_whole(&read_json(&file)["plan"], &json!(plan), name);
    }
}

#[test]
fn a_gpu_containers_bundle() {
    let folder = stored("bundles/container");
    let plan = Plan::recorded(&folder).unwrap().unwrap();
    assert_whole(
        &read_json(&folder.join(bundle::PLAN))["plan"],
        &json!(plan),
        "plan",
    );
    let config = read_json(&folder.join(bundle::CONFIG));
    let input = assert_pass_input_is_whole(&config["hooks"]["createContainer"][0]["args"]);
    assert_eq!(
        Vec::from_iter(plan.layout.as_ref().unwrap().passes()),
        [&input]
    );
    assert_eq!(
        Vec::from_iter(bundle::shims_of(&folder)),
        [Path::new("/usr/local/bin/containerd-shim-cdi-v2")]
    );
}

#[test]
fn the_arguments_of_a_pass_that_mounts() {
    let input = assert_pass_input_is_whole(&read_json(&stored("pass-arguments.json")));
    assert!(input.params.is_some() && input.mounts.iter().any(|it| it.optional));
}
