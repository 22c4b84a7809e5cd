//! A STAND-IN for the kubelet: the cgroup, files, mounts and labels that it gives a BestEffort pod.

use std::collections::HashMap;
use std::fs;

use k8s_cri::v1::security_profile::ProfileType;
use k8s_cri::v1::{
    ContainerConfig, DnsConfig, LinuxContainerResources, LinuxContainerSecurityContext, Mount,
    NamespaceMode, PodSandboxConfig, PodSandboxMetadata, SecurityProfile,
};

use crate::host::write_file;
use crate::{Node, eventually};

const MASKED_PATHS: [&str; 11] = [
    "/proc/asound",
    "/proc/acpi",
    "/proc/interrupts",
    "/proc/kcore",
    "/proc/keys",
    "/proc/latency_stats",
    "/proc/timer_list",
    "/proc/timer_stats",
    "/proc/sched_debug",
    "/proc/scsi",
    "/sys/firmware",
];
const READ_ONLY_PATHS: [&str; 5] = [
    "/proc/bus",
    "/proc/fs",
    "/proc/irq",
    "/proc/sys",
    "/proc/sysrq-trigger",
];
const TERMINATION_LOG: &str = "/dev/termination-log";

pub(super) fn seccomp(profile: ProfileType) -> Option<SecurityProfile> {
    Some(SecurityProfile {
        profile_type: profile.into(),
        ..Default::default()
    })
}

pub(super) fn resources() -> LinuxContainerResources {
    LinuxContainerResources {
        cpu_period: 100_000,
        cpu_shares: 2,
        oom_score_adj: 1000,
        ..Default::default()
    }
}

pub(super) fn container_security() -> LinuxContainerSecurityContext {
    let masked = MASKED_PATHS.into_iter();
    LinuxContainerSecurityContext {
        masked_paths: (masked.chain(["/sys/devices/virtual/powercap"]))
            .map(String::from)
            .collect(),
        readonly_paths: READ_ONLY_PATHS.map(String::from).into(),
        seccomp: seccomp(ProfileType::Unconfined),
        ..Default::default()
    }
}

fn metadata(pod: &PodSandboxConfig) -> &PodSandboxMetadata {
    pod.metadata.as_ref().expect("a pod has a name")
}

fn folder(pod: &PodSandboxConfig) -> String {
    format!("/var/lib/kubelet/pods/{}", metadata(pod).uid)
}

fn cgroup(node: &Node, uid: &str) -> String {
    if !node.has_systemd_cgroups() {
        return format!("/kubepods/besteffort/pod{uid}");
    }
    // A dash would nest the slice.
    let uid = uid.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    format!("/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod{uid}.slice")
}

/// Adds the entries that a test has not set itself.
fn add(map: &mut HashMap<String, String>, prefix: &str, entries: &[(&str, &str)]) {
    for &(key, value) in entries {
        map.entry(format!("{prefix}{key}")).or_insert(value.into());
    }
}

fn add_pod_labels(labels: &mut HashMap<String, String>, pod: &PodSandboxMetadata) {
    let entries = [
        ("name", &*pod.name),
        ("namespace", &pod.namespace),
        ("uid", &pod.uid),
    ];
    add(labels, "io.kubernetes.pod.", &entries);
}

/// All that comes before `RunPodSandbox`.
pub(super) fn admit(node: &Node, pod: &mut PodSandboxConfig) {
    let metadata = metadata(pod).clone();
    let linux = pod.linux.get_or_insert_default();
    if linux.cgroup_parent.is_empty() {
        linux.cgroup_parent = cgroup(node, &metadata.uid);
        node.make_cgroup(&linux.cgroup_parent);
    }
    let security = linux.security_context.get_or_insert_default();
    let network = security.namespace_options.get_or_insert_default().network();
    if network != NamespaceMode::Node && pod.hostname.is_empty() {
        pod.hostname = metadata.name.clone();
    }
    pod.dns_config.get_or_insert_with(|| DnsConfig {
        servers: vec!["192.0.2.53".into()],
        searches: vec!["svc.cluster.local".into(), "cluster.local".into()],
        options: vec!["ndots:5".into()],
    });
    add_pod_labels(&mut pod.labels, &metadata);
    let origin = [("seen", "2026-01-01T00:00:00Z"), ("source", "api")];
    add(&mut pod.annotations, "kubernetes.io/config.", &origin);
    let hosts = "# Kubernetes-managed hosts file.\n127.0.0.1\tlocalhost\n";
    let file = node.reach(&format!("{}/etc-hosts", folder(pod)));
    write_file(&file, hosts.as_bytes(), 0o644);
}

/// All that comes before `CreateContainer`.
pub(super) fn prepare(node: &Node, pod: &PodSandboxConfig, container: &mut ContainerConfig) {
    let name = container.metadata.get_or_insert_default().name.clone();
    add_pod_labels(&mut container.labels, metadata(pod));
    add(
        &mut container.labels,
        "io.kubernetes.container.",
        &[("name", &name)],
    );
    let annotations = [
        ("container.hash", "5f1d3c7a"),
        ("container.restartCount", "0"),
        ("container.terminationMessagePath", TERMINATION_LOG),
        ("container.terminationMessagePolicy", "File"),
        ("pod.terminationGracePeriod", "30"),
    ];
    add(&mut container.annotations, "io.kubernetes.", &annotations);

    let message = format!("{}/containers/{name}/{}", folder(pod), node.new_id("0000"));
    write_file(&node.reach(&message), b"", 0o666);
    let hosts = format!("{}/etc-hosts", folder(pod));
    for (source, target) in [(hosts, "/etc/hosts"), (message, TERMINATION_LOG)] {
        let mounts = &mut container.mounts;
        // A pod's own volume takes the place of the kubelet's file.
        if mounts.iter().all(|mount| mount.container_path != target) {
            mounts.push(Mount {
                host_path: source,
                container_path: target.into(),
                ..Default::default()
            });
        }
    }
}

/// All that comes after `RemovePodSandbox`.
pub(super) fn clean_up(node: &Node, pod: &PodSandboxConfig) {
    let cgroup = cgroup(node, &metadata(pod).uid);
    // Stopping the slice would also stop what a shim has leaked into it.
    eventually("the pod's cgroup has no children", || {
        node.cgroups_below(&cgroup).is_empty()
    });
    node.remove_cgroup(&cgroup);
    for folder in [&folder(pod), &pod.log_directory] {
        // A pod that had no container has no logs.
        let _ = fs::remove_dir_all(node.reach(folder));
    }
}
