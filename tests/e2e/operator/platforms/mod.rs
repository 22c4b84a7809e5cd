//! Each platform's files, against a look-alike of its containerd config, on a real containerd.

mod chart;
mod eks;
mod gpu_operator;
mod talos;

use testnode::{Image, Node, settings};
use toml::{Table, Value};

use super::plugin;

/// Merges key by key, as nodeadm and Talos do.
fn merge(into: &mut Table, from: Table) {
    for (key, value) in from {
        match (into.get_mut(&key), value) {
            (Some(Value::Table(into)), Value::Table(from)) => merge(into, from),
            (_, value) => drop(into.insert(key, value)),
        }
    }
}

/// The platform's config as this machine can run it: a local sandbox image, no privileges that it
/// may lack, and its own cgroup driver.
pub fn runnable(node: &Node, config: &str) -> String {
    let mut config: Table = config.parse().expect("the platform's config is TOML");
    let pause = Image::pause().reference();
    let limits = "restrict_oom_score_adj = true\ndisable_apparmor = true";
    let needs = match config["version"].as_integer() {
        Some(2) => {
            format!("[plugins.'io.containerd.grpc.v1.cri']\n{limits}\nsandbox_image = '{pause}'")
        }
        _ => format!(
            "[plugins.'{}']\n{limits}\n[plugins.'io.containerd.cri.v1.images'.pinned_images]\nsandbox = '{pause}'",
            plugin(node)
        ),
    };
    merge(&mut config, needs.parse().unwrap());
    config.to_string().replace(
        "SystemdCgroup = true",
        &format!("SystemdCgroup = {}", settings::systemd()),
    )
}

/// Writes a base runtime spec that leaves a mark in each container made from it.
fn write_base_spec(node: &Node, path: &str) {
    // ctr asks the daemon for nothing here, but wants one to connect to.
    node.start_containerd();
    let mut spec: serde_json::Value =
        serde_json::from_str(&node.ctr(&["oci", "spec"]).success()).unwrap();
    node.kill_containerd();
    spec["process"]["rlimits"] =
        serde_json::json!([{"type": "RLIMIT_NOFILE", "soft": 777, "hard": 777}]);
    node.write(path, spec.to_string());
}

fn assert_base_spec_applies(node: &Node) -> testnode::Result {
    let pod = node.pod().run()?;
    assert_eq!(pod.script("ulimit -n").run()?.success(), "777\n");
    pod.remove()
}
