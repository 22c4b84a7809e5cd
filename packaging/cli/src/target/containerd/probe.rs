//! Proves that a handler works by starting and removing a pod through it.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use k8s_cri::v1 as cri;

use crate::config::effective::Handlers;
use crate::node::{Containerd, Daemon, uses_our_shim};

const NAME: &str = "cdi-shim-probe";
const CRI_NAMESPACE: &str = "k8s.io";
/// The kubelet stops each pod that it does not know, and looks for them every two seconds.
const ATTEMPTS: usize = 4;

pub fn probe_default_handler(
    node: &Containerd,
    handlers: &Handlers,
    limit: Duration,
) -> Result<()> {
    let (daemon, name) = (node.connect()?, &handlers.default);
    let handler = handlers.by_name.get(name).cloned().unwrap_or_default();
    let mut attempt = 1;
    loop {
        let config = sandbox(handler.systemd_cgroup())?;
        let request = cri::RunPodSandboxRequest {
            config: Some(config.clone()),
            runtime_handler: name.clone(),
        };
        let mut was_stopped = false;
        let started = (daemon.call_within(limit, daemon.cri().run_pod_sandbox(request)))
            .with_context(|| format!("a test sandbox does not start with handler {name:?}"))
            .and_then(|reply| {
                let id = reply.pod_sandbox_id;
                let bundle = node.bundles().join(CRI_NAMESPACE).join(&id);
                let bypassed =
                    handler.our_shim().is_some() && !uses_our_shim(&bundle) && bundle.exists();
                ensure!(
                    !bypassed,
                    "containerd ran another shim for handler {name:?}"
                );
                let started = start_container(&daemon, &id, config, limit);
                was_stopped =
                    started.is_err() && !daemon.running_pods()?.iter().any(|it| it.id == id);
                started.with_context(|| {
                    format!("a test container does not start with handler {name:?}")
                })
            });
        let removed = remove_probes(&daemon);
        if !was_stopped || attempt == ATTEMPTS {
            started?;
            return removed
                .with_context(|| format!("a test sandbox does not stop with handler {name:?}"));
        }
        attempt += 1;
    }
}

/// The shim may start a sandbox by itself, so only a container tries the runtime under it. The
/// sandbox's image is the one that the node is sure to have.
fn start_container(
    daemon: &Daemon,
    pod: &str,
    pod_config: cri::PodSandboxConfig,
    limit: Duration,
) -> Result<()> {
    let config = cri::ContainerConfig {
        metadata: Some(cri::ContainerMetadata {
            name: NAME.into(),
            attempt: 0,
        }),
        image: Some(cri::ImageSpec {
            image: daemon.image_of(CRI_NAMESPACE, pod)?,
            ..Default::default()
        }),
        linux: Some(cri::LinuxContainerConfig {
            security_context: Some(cri::LinuxContainerSecurityContext {
                namespace_options: Some(namespaces()),
                ..Default::default()
            }),
            ..Default::default()
        }),
        ..Default::default()
    };
    let request = cri::CreateContainerRequest {
        pod_sandbox_id: pod.into(),
        config: Some(config),
        sandbox_config: Some(pod_config),
    };
    let container_id = daemon
        .call_within(limit, daemon.cri().create_container(request))?
        .container_id;
    let request = cri::StartContainerRequest { container_id };
    daemon
        .call_within(limit, daemon.cri().start_container(request))
        .map(drop)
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
fn namespaces() -> cri::NamespaceOption {
    cri::NamespaceOption {
        network: cri::NamespaceMode::Node.into(),
        pid: cri::NamespaceMode::Container.into(),
        ..Default::default()
    }
}

fn sandbox(systemd_cgroup: bool) -> Result<cri::PodSandboxConfig> {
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
                namespace_options: Some(namespaces()),
                ..Default::default()
            }),
            ..Default::default()
        }),
        ..Default::default()
    })
}
