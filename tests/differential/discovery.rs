//! Compares the spec that discovery builds with the one from `nvidia-ctk cdi generate`.

use std::collections::BTreeSet;

use serde_json::Value;
use testnode::{Driver, Node, settings};

const CONTAINER: &str = "/run/nvidia/driver";

/// Makes the deliberate differences in the toolkit's spec. Each has its row in docs/compatibility.md.
fn as_meant(node: &Node, spec: String) -> String {
    // A by-path link belongs in the container's own /dev.
    let mut spec = spec.replace(&format!("::{CONTAINER}/dev/"), "::/dev/");
    // A link in a driver container is resolved inside that container.
    let prefix = format!("hostPath: {CONTAINER}");
    let sources = spec
        .lines()
        .filter_map(|line| Some(line.split_once(&prefix)?.1.to_owned()));
    for source in BTreeSet::from_iter(sources.filter(|it| !it.starts_with("/dev/"))) {
        let real = node.sh(&format!("chroot {CONTAINER} readlink -f {source}"));
        spec = spec.replace(&format!("{prefix}{source}\n"), &format!("{prefix}{real}"));
    }
    spec
}

/// One line for each fact. The order counts only for hooks.
fn facts(spec: &Value) -> BTreeSet<String> {
    let mut facts =
        BTreeSet::from(["cdiVersion", "kind"].map(|key| format!("{key} {}", spec[key])));
    let devices = spec["devices"].as_array().unwrap();
    for owner in devices.iter().chain([spec]) {
        let name = owner["name"].as_str().unwrap_or("common");
        for (field, items) in owner["containerEdits"].as_object().unwrap() {
            for (place, item) in items.as_array().unwrap().iter().enumerate() {
                let lines = match &**field {
                    "hooks" => hook_facts(item).map(|it| format!("{place} {it}")).collect(),
                    _ => vec![plain(item).to_string()],
                };
                facts.extend(lines.iter().map(|line| format!("{name} {field} {line}")));
            }
        }
    }
    facts
}

fn hook_facts(hook: &Value) -> impl Iterator<Item = String> {
    let args = hook["args"].as_array().unwrap();
    let head = format!(
        "{} {} {} {}",
        args[1], hook["hookName"], hook["path"], hook["env"]
    );
    args.iter()
        .map(move |argument| format!("{head} {argument}"))
}

/// Sorts the keys and a mount's options, and spells out a node's default `hostPath`.
fn plain(item: &Value) -> Value {
    let mut item = item.clone();
    if let Some(path) = item.get("path").cloned() {
        item.as_object_mut()
            .unwrap()
            .entry("hostPath")
            .or_insert(path);
    }
    if let Some(options) = item.get_mut("options").and_then(Value::as_array_mut) {
        options.sort_by_key(Value::to_string);
    }
    item.sort_all_objects();
    item
}

fn compare(node: &Node, case: &str, flags: &str) {
    let generate = |program: &str| {
        let environment = "set -a; . /etc/nvidia-container-toolkit/nvidia-cdi-refresh.env";
        node.sh(&format!("{environment}; {program} {flags}"))
    };
    let specs = [
        as_meant(node, generate("/opt/nvidia-ctk --quiet cdi generate")),
        generate("cdi-shim generate"),
    ];
    let [theirs, ours] = specs.map(|text| facts(&serde_saphyr::from_str(&text).unwrap()));
    for subject in [
        "7 deviceNodes",
        "all hooks",
        "libcuda.so.5",
        "gsp_",
        "nvidia_icd.json",
    ] {
        assert!(
            ours.iter().any(|it| it.contains(subject)),
            "{case}: no {subject:?} in {ours:#?}"
        );
    }
    let only_theirs = theirs.difference(&ours).map(|it| format!("-{it}"));
    let differences = only_theirs.chain(ours.difference(&theirs).map(|it| format!("+{it}")));
    let unexpected = Vec::from_iter(differences);
    assert!(unexpected.is_empty(), "{case}:\n{}", unexpected.join("\n"));
    println!("{case}: {} facts compared", ours.len());
}

#[test]
fn on_debian_s_driver() {
    const REFRESH: &str = "/etc/nvidia-container-toolkit/nvidia-cdi-refresh.env";
    let node = Node::builder().driver(Driver::Packaged).toolkit().prepare();
    node.install(settings::dist().join("cdi-shim"), "/usr/local/bin/cdi-shim");
    // Discovery must not be able to fall back on it.
    node.sh("mv /usr/bin/nvidia-ctk /opt");
    node.write(REFRESH, "");
    node.write("/run/nvidia-persistenced/socket", "");
    compare(&node, "on the host", "");

    node.write(
        REFRESH,
        "NVIDIA_CTK_CDI_GENERATE_DISABLED_HOOKS=enable-cuda-compat\n\
         NVIDIA_CTK_CDI_GENERATE_DEVICE_NAME_STRATEGIES=index,uuid,type-index\n\
         NVIDIA_CTK_CDI_GENERATE_FEATURE_FLAGS=disable-ipc-discoverer,no-additional-gids-for-device-nodes\n\
         NVIDIA_CTK_CDI_HOOK_PATH=/usr/bin/nvidia-ctk\n",
    );
    compare(&node, "with the refresh service's settings", "");

    node.write(REFRESH, "");
    node.sh("root=/run/nvidia/driver
        for folder in usr etc dev; do mkdir -p $root/$folder; mount --bind /$folder $root/$folder; done
        ln -s usr/lib usr/lib64 $root/");
    compare(
        &node,
        "in a driver container",
        "--driver-root /run/nvidia/driver",
    );
}
