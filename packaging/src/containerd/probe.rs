//! Proves that a handler works by starting and removing a sandbox through it.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use k8s_cri::v1 as cri;

use super::{Containerd, Daemon, uses_our_shim};
use crate::config::effective::{Handler, Handlers};

const NAME: &str = "cdi-shim-probe";

impl Containerd {
    pub fn probe_default_handler(&self, handlers: &Handlers, limit: Duration) -> Result<()> {
        let name = &handlers.default;
        let systemd = handlers
            .by_name
            .get(name)
            .is_some_and(Handler::systemd_cgroup);
        let request = cri::RunPodSandboxRequest {
            config: Some(sandbox(systemd)?),
            runtime_handler: name.clone(),
        };
        let daemon = self.connect()?;
        let started = daemon.call_within(limit, daemon.cri().run_pod_sandbox(request));
        let ours = handlers
            .by_name
            .get(name)
            .and_then(Handler::our_shim)
            .is_some();
        let bypassed = started.as_ref().is_ok_and(|reply| {
            let bundle = self.bundles().join("k8s.io").join(&reply.pod_sandbox_id);
            ours && !uses_our_shim(&bundle) && bundle.exists()
        });
        let removed = daemon.remove_probes();
        started.with_context(|| format!("a test sandbox does not start with handler {name:?}"))?;
        ensure!(
            !bypassed,
            "containerd ran another shim for handler {name:?}"
        );
        removed.with_context(|| format!("a test sandbox does not stop with handler {name:?}"))
    }
}

impl Daemon {
    /// Removes those of interrupted runs too.
    pub fn remove_probes(&self) -> Result<()> {
        for pod in self.pods(labels())? {
            let pod_sandbox_id = pod.id.clone();
            let stop = cri::StopPodSandboxRequest { pod_sandbox_id };
            let stopped = self.call(self.cri().stop_pod_sandbox(stop));
            let pod_sandbox_id = pod.id.clone();
            let remove = cri::RemovePodSandboxRequest { pod_sandbox_id };
            let removed = self.call(self.cri().remove_pod_sandbox(remove));
            // The kubelet removes pods that it does not know, and may get there first.
            if self.pods(labels())?.iter().any(|left| left.id == pod.id) {
                stopped?;
                removed?;
            }
        }
        Ok(())
    }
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
