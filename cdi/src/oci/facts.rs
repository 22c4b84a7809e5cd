//! The few facts about a container's config that the shim keeps for the container's life.

use super::OciConfig;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ConfigFacts {
    /// If so, the kernel kills all of the container's processes along with its init.
    pub own_pid_namespace: bool,
    /// A hook whose failure `runc start` would report.
    pub has_start_hook: bool,
    pub has_poststop_hook: bool,
    pub has_rdt_group: bool,
    /// The cgroup is given as `slice:prefix:name`, which only the systemd driver understands.
    pub names_systemd_scope: bool,
}

impl ConfigFacts {
    pub fn of(config: &OciConfig) -> Self {
        let has_hook = |stage| !config.hooks(stage).is_empty();
        let cgroup = config.cgroups_path().unwrap_or_default();
        Self {
            own_pid_namespace: config.has_own_namespace("pid"),
            has_start_hook: has_hook("startContainer") || has_hook("poststart"),
            has_poststop_hook: has_hook("poststop"),
            has_rdt_group: !config.json()["linux"]["intelRdt"].is_null(),
            names_systemd_scope: !cgroup.contains('/') && cgroup.split(':').count() == 3,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_joined_namespace_is_not_the_containers_own() {
        let with = |entry| ConfigFacts::of(&json!({"linux": {"namespaces": [entry]}}).into());
        assert!(with(json!({"type": "pid"})).own_pid_namespace);
        assert!(!with(json!({"type": "pid", "path": "/proc/1/ns/pid"})).own_pid_namespace);
        assert!(!with(json!({"type": "ipc"})).own_pid_namespace);
    }

    #[test]
    fn tells_a_scope_from_a_path() {
        let with = |path| ConfigFacts::of(&json!({"linux": {"cgroupsPath": path}}).into());
        assert!(with("system.slice:docker:abc").names_systemd_scope);
        assert!(!with("/a:b:c").names_systemd_scope);
    }

    #[test]
    fn any_json_is_accepted() {
        assert_eq!(ConfigFacts::of(&json!([1]).into()), ConfigFacts::default());
    }
}
