//! Proves that a handler works by starting and removing a sandbox through it.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use k8s_cri::v1 as cri;

use crate::config::effective::{Handler, Handlers};
use crate::node::{Containerd, Daemon, uses_our_shim};

const NAME: &str = "cdi-shim-probe";

pub fn probe_default_handler(
    node: &Containerd,
    handlers: &Handlers,
    limit: Duration,
) -> Result<()> {
    let name = &handlers.default;
    let systemd = handlers
        .by_name
        .get(name)
        .is_some_and(Handler::systemd_cgroup);
    let request = cri::RunPodSandboxRequest {
        config: Some(sandbox(systemd)?),
        runtime_handler: name.clone(),
    };
    let daemon = node.connect()?;
    let started = daemon.call_within(limit, daemon.cri().run_pod_sandbox(request));
    let ours = handlers
        .by_name
        .get(name)
        .and_then(Handler::our_shim)
        .is_some();
    let bypassed = started.as_ref().is_ok_and(|reply| {
        let bundle = node.bundles().join("k8s.io").join(&reply.pod_sandbox_id);
        ours && !uses_our_shim(&bundle) && bundle.exists()
    });
    let removed = remove_probes(&daemon);
    started.with_context(|| format!("a test sandbox does not start with handler {name:?}"))?;
    ensure!(
        !bypassed,
        "containerd ran another shim for handler {name:?}"
    );
    removed.with_context(|| format!("a test sandbox does not stop with handler {name:?}"))
}

/// Removes those of interrupted runs too.
pub fn remove_probes(daemon: &Daemon) -> Result<()> {
    for pod in daemon.pods(labels())? {
        let pod_sandbox_id = pod.id.clone();
        let stop = cri::StopPodSandboxRequest { pod_sandbox_id };
        let stopped = daemon.call(daemon.cri().stop_pod_sandbox(stop));
        let pod_sandbox_id = pod.id.clone();
        let remove = cri::RemovePodSandboxRequest { pod_sandbox_id };
        let removed = daemon.call(daemon.cri().remove_pod_sandbox(remove));
        // The kubelet removes pods that it does not know, and may get there first.
        if daemon.pods(labels())?.iter().any(|left| left.id == pod.id) {
            stopped?;
            removed?;
        }
    }
    Ok(())
}

fn labels() -> HashMap<String, String> {
    [(NAME.into(), "true".into())].into()
}

/// On the host's network, so that the probe works before any CNI plugin does.
fn sandbox(systemd_cgroup: bool) -> Result<cri::PodSandboxConfig> {
    let namespaces = cri::NamespaceOption {
        network: cri::NamespaceMode::Node.into(),
        ..Default::default()
    };
    Ok(cri::PodSandboxConfig {
        metadata: Some(cri::PodSandboxMetadata {
            name: NAME.into(),
            namespace: "kube-system".into(),
            uid: format!("{NAME}-{}", SystemTime::UNIX_EPOCH.elapsed()?.as_nanos()),
            attempt: 0,
        }),
        labels: labels(),
        // Without any, containerd copies the host's resolv.conf, which may not exist.
        dns_config: Some(cri::DnsConfig {
            options: vec!["ndots:1".into()],
            ..Default::default()
        }),
        linux: Some(cri::LinuxPodSandboxConfig {
            cgroup_parent: if systemd_cgroup { "system.slice" } else { "/" }.into(),
            security_context: Some(cri::LinuxSandboxSecurityContext {
                namespace_options: Some(namespaces),
                ..Default::default()
            }),
            ..Default::default()
        }),
        ..Default::default()
    })
}
