//! Seeded random tests. `CDI_SHIM_FUZZ_CASES` runs more of them.

use std::fs;

use cdi::{OciConfig, Settings};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::fixture::{Node, SPEC, asking, push};
use crate::guard::{checkpoint, in_pod, listing};

const PATHS: [&str; 8] = [
    "/",
    "/a",
    "/a/",
    "/a/b",
    "/a/b/c",
    "/run",
    "/var/run/d",
    "/b/../a",
];
const DEVICES: [&str; 3] = ["/dev/a", "/dev/b", "/dev/c"];
const STAGES: [&str; 3] = ["prestart", "createContainer", "poststop"];

fn cases() -> impl Iterator<Item = (u64, Rng)> {
    let count = std::env::var("CDI_SHIM_FUZZ_CASES").map_or(500, |it| it.parse().unwrap());
    (0..count).map(|seed| (seed, Rng::with_seed(seed)))
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn some(rng: &mut Rng, mut item: impl FnMut(&mut Rng) -> Value) -> Value {
    (0..rng.usize(..5)).map(|_| item(rng)).collect()
}

fn variable(rng: &mut Rng) -> Value {
    format!("{}={}", rng.char('A'..='C'), rng.u8(..3)).into()
}

fn options(rng: &mut Rng) -> Value {
    json!(["bind", pick(rng, &["ro", "rshared", "rprivate"])])
}

fn random_edits(rng: &mut Rng) -> Value {
    json!({
        "env": some(rng, variable),
        "additionalGids": [rng.u8(..3)],
        "deviceNodes": some(rng, |rng| json!({
            "path": pick(rng, &DEVICES),
            "hostPath": pick(rng, &["/dev/null", "/dev/zero"]),
            "permissions": pick(rng, &["", "r", "wm", "none"]),
        })),
        "mounts": some(rng, |rng| {
            json!({"hostPath": "/usr", "containerPath": pick(rng, &PATHS), "options": options(rng)})
        }),
        "hooks": some(rng, |rng| {
            let env = Vec::from_iter(rng.bool().then(|| variable(rng)));
            json!({"hookName": pick(rng, &STAGES), "path": pick(rng, &DEVICES), "env": env})
        }),
        "netDevices": [{"hostInterfaceName": "eth0", "name": rng.u8(..2).to_string()}],
    })
}

/// Every object that no edit replaces has a field `future`.
fn random_config(rng: &mut Rng) -> Value {
    let future = json!({"n": [u64::MAX, rng.i64(..), 0.25], "text": rng.char(..), "none": null});
    let mut config = json!({
        "future": future,
        "process": {
            "future": future,
            "env": some(rng, variable),
            "user": {"future": future, "uid": rng.u8(..2)},
            "capabilities": {"future": future, "bounding": ["CAP_CAP_SYS_ADMIN"]},
        },
        "mounts": some(rng, |rng| json!({"destination": pick(rng, &PATHS), "options": options(rng)})),
        "hooks": {
            "future": future,
            "prestart": some(rng, |rng| json!({"path": pick(rng, &DEVICES), "future": future})),
        },
        "linux": {
            "future": future,
            "rootfsPropagation": pick(rng, &["", "rshared"]),
            "namespaces": [{"type": pick(rng, &["pid", "user"])}],
            "netDevices": {"eth0": {"future": future}},
            "devices": some(rng, |rng| {
                json!({"path": pick(rng, &DEVICES), "type": "c", "major": 1, "minor": rng.u8(3..6)})
            }),
            "resources": {"future": future, "devices": some(rng, |rng| {
                json!({"allow": rng.bool(), "type": "c", "major": 1, "minor": rng.u8(3..6), "access": "w"})
            })},
        },
    });
    push(
        &mut config["mounts"],
        json!({"destination": "/own", "future": future}),
    );
    push(
        &mut config["linux"]["devices"],
        json!({"path": "/dev/own", "future": future}),
    );
    push(
        &mut config["process"]["env"],
        "NVIDIA_VISIBLE_DEVICES=0,1".into(),
    );
    config
}

/// Calls `check` with a node and a config, both random.
fn for_random_containers(check: impl Fn(u64, &Node, Value)) {
    let node = Node::new();
    for (seed, mut rng) in cases() {
        node.change_spec(|spec| {
            spec["containerEdits"] = random_edits(&mut rng);
            spec["devices"][0]["containerEdits"] = random_edits(&mut rng);
            spec["devices"][1]["containerEdits"] = random_edits(&mut rng);
        });
        check(seed, &node, random_config(&mut rng));
    }
}

#[test]
fn edits_are_idempotent() {
    for_random_containers(|seed, node, config| {
        let plan = node.plan(&config).unwrap();
        let mut edited = OciConfig::from(config);
        plan.edit(&mut edited).unwrap();
        let once = edited.json().to_string();
        plan.edit(&mut edited).unwrap();
        assert_eq!(
            edited.json().to_string(),
            once,
            "the same plan, seed {seed}"
        );
        assert_eq!(
            node.edited(edited.json()).to_string(),
            once,
            "a new plan, seed {seed}"
        );
    });
}

#[test]
fn unknown_fields_survive() {
    for_random_containers(|seed, node, config| {
        let (path, before) = (node.path("config.json"), config.to_string());
        fs::write(&path, &before).unwrap();
        let mut edited = OciConfig::load(&path).unwrap();
        node.plan(&config).unwrap().edit(&mut edited).unwrap();
        edited.save(&path).unwrap();
        let after = fs::read_to_string(&path).unwrap();
        assert_ne!(after, before);
        for kept in [
            &format!("\"future\":{}", config["future"]),
            "\"CAP_CAP_SYS_ADMIN\"",
        ] {
            assert_eq!(
                after.matches(kept).count(),
                before.matches(kept).count(),
                "seed {seed}"
            );
        }
    });
}

/// Overwrites, drops or repeats a few stretches.
fn mutated(rng: &mut Rng, original: impl AsRef<[u8]>) -> Vec<u8> {
    let mut bytes = original.as_ref().to_vec();
    for _ in 0..rng.usize(1..4) {
        let start = rng.usize(..=bytes.len());
        let end = bytes.len().min(start + rng.usize(..8));
        let patch = match rng.u8(..4) {
            0 => vec![rng.u8(..)],
            1 => pick(
                rng,
                &["é", "\\", "\"", "=", "/", ",", ":", "\n", "*a", "-", "1e9"],
            )
            .into(),
            2 => bytes[start..end].repeat(2),
            _ => Vec::new(),
        };
        bytes.splice(start..end, patch);
    }
    bytes
}

#[test]
fn no_damage_to_a_request_or_a_checkpoint_yields_another_gpu() {
    let mut node = Node::new();
    node.settings.guard.mode = cdi::GuardMode::Enforce;
    node.settings.accept_volume_mounts = true;
    let whole = checkpoint("nvidia.com/gpu", &listing("GPU-abc1"));
    for (seed, mut rng) in cases() {
        let request = pick(
            &mut rng,
            &["all", "GPU-abc0,1", "nvidia.com/gpu=2,a/b=all", "none"],
        );
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        let mut config = in_pod(asking(request));
        node.write("checkpoint", &whole);
        match rng.u8(..4) {
            0 => config = in_pod(asking(&text(mutated(&mut rng, request)))),
            1 => config["annotations"]["cdi.k8s.io/a"] = text(mutated(&mut rng, request)).into(),
            2 => {
                let path = "/var/run/nvidia-container-devices/cdi/nvidia.com/gpu/0";
                let path = text(mutated(&mut rng, path));
                config["mounts"] = json!([{"source": "/dev/null", "destination": path}]);
            }
            _ => {
                let response = [mutated(&mut rng, listing("x")), listing("GPU-abc1")].concat();
                let damaged = checkpoint("nvidia.com/gpu", &response);
                let cut = rng.usize(..damaged.len() * 4).min(damaged.len());
                node.write("checkpoint", &damaged[..cut]);
            }
        }
        for device in node.plan(&config).unwrap_or_default().edits.devices {
            assert!(matches!(device.minor(), 3 | 7), "seed {seed}: {device:?}");
        }
    }
}

#[test]
fn damaged_files_give_a_result_or_a_message() {
    let node = Node::new();
    let yaml = serde_saphyr::to_string(&node.spec()).unwrap();
    let toml = "version = 1\nspec-dirs = [\"/a\"]\n[guard]\nmode = \"off\"\n";
    for (seed, mut rng) in cases() {
        node.write(SPEC, mutated(&mut rng, &yaml));
        if let Err(error) = node.plan(&asking("0")) {
            assert!(
                error.to_string().contains("nvidia.yaml"),
                "seed {seed}: {error}"
            );
        }
        node.write("own.toml", mutated(&mut rng, toml));
        if let Err(error) =
            Settings::load_from(&node.path("none"), &node.path("own.toml")).checked()
        {
            assert!(
                error.to_string().contains("own.toml: line "),
                "seed {seed}: {error}"
            );
        }
    }
}

#[test]
fn a_config_of_any_shape_is_saved_as_it_was_read() {
    let node = Node::new();
    let plan = node.plan(&asking("0")).unwrap();
    let source = r#"{"process":{"env":["a\\\"1.5"]},"mounts":[150,-21],"linux":{"devices":[19]}}"#;
    for (seed, mut rng) in cases() {
        let Ok(config) = OciConfig::parse(&mutated(&mut rng, source)) else {
            continue;
        };
        let key = pick(
            &mut rng,
            &["process", "mounts", "linux", "hooks", "annotations"],
        );
        let mut json = config.json().clone();
        json[key] = some(&mut rng, variable)[0].clone();
        let mut config = OciConfig::from(json);
        let applied = plan.edit(&mut config);
        let path = node.path("config.json");
        config.save(&path).unwrap();
        let saved = OciConfig::load(&path).unwrap();
        assert_eq!(saved.json(), config.json(), "seed {seed}: {applied:?}");
    }
}
