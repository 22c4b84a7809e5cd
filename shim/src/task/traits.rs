//! The few facts about a container's config that the shim acts on.

use serde_json::Value;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traits {
    /// If so, the kernel kills all of the container's processes along with its init.
    pub own_pid_namespace: bool,
    /// A hook whose failure `runc start` would report.
    pub has_start_hook: bool,
    pub has_poststop_hook: bool,
    pub has_rdt_group: bool,
    /// The cgroup is given as `slice:prefix:name`, which only the systemd driver understands.
    pub names_systemd_scope: bool,
}

impl Traits {
    pub fn of(config: &Value) -> Self {
        fn list(value: &Value) -> &[Value] {
            value.as_array().map_or(&[], Vec::as_slice)
        }
        let has_hook = |name: &str| !list(&config["hooks"][name]).is_empty();
        let cgroup = config["linux"]["cgroupsPath"].as_str().unwrap_or_default();
        Self {
            own_pid_namespace: list(&config["linux"]["namespaces"])
                .iter()
                .any(|namespace| {
                    namespace["type"] == "pid"
                        && namespace["path"].as_str().is_none_or(str::is_empty)
                }),
            has_start_hook: has_hook("startContainer") || has_hook("poststart"),
            has_poststop_hook: has_hook("poststop"),
            has_rdt_group: !config["linux"]["intelRdt"].is_null(),
            names_systemd_scope: !cgroup.contains('/') && cgroup.split(':').count() == 3,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_joined_namespace_is_not_the_containers_own() {
        let with = |namespace| Traits::of(&json!({"linux": {"namespaces": [namespace]}}));
        assert!(with(json!({"type": "pid"})).own_pid_namespace);
        assert!(!with(json!({"type": "pid", "path": "/proc/1/ns/pid"})).own_pid_namespace);
        assert!(!with(json!({"type": "ipc"})).own_pid_namespace);
    }

    #[test]
    fn tells_a_scope_from_a_path() {
        let with = |path| Traits::of(&json!({"linux": {"cgroupsPath": path}}));
        assert!(with("system.slice:docker:abc").names_systemd_scope);
        assert!(!with("/a:b:c").names_systemd_scope);
    }

    #[test]
    fn any_json_is_accepted() {
        assert_eq!(Traits::of(&json!([1])), Traits::default());
    }
}
