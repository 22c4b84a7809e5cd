//! Pods, driven through CRI as the kubelet drives them.

mod container;
mod kubelet;

use std::sync::atomic::{AtomicU64, Ordering};

use k8s_cri::v1::security_profile::ProfileType;
use k8s_cri::v1::{
    IdMapping, LinuxPodSandboxConfig, LinuxSandboxSecurityContext, NamespaceMode, NamespaceOption,
    PodSandboxConfig, PodSandboxMetadata, PodSandboxState, PodSandboxStatusRequest,
    RemovePodSandboxRequest, RunPodSandboxRequest, StopPodSandboxRequest, UserNamespace,
};

pub use self::container::{Container, ContainerBuilder};
use crate::{Image, Node, Result, call};

#[must_use]
pub struct PodBuilder<'a> {
    node: &'a Node,
    handler: String,
    config: PodSandboxConfig,
    by_kubelet: bool,
    is_admitted: bool,
}

impl Node {
    /// Begins a pod as the kubelet would: in the namespace `default`, with a network of its own, on
    /// the default handler.
    pub fn pod(&self) -> PodBuilder<'_> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        self.import(&Image::pause());
        let name = self.new_id("pod");
        let namespaces = NamespaceOption {
            network: NamespaceMode::Pod.into(),
            pid: NamespaceMode::Container.into(),
            ..Default::default()
        };
        let config = PodSandboxConfig {
            metadata: Some(PodSandboxMetadata {
                uid: format!(
                    "5eed0000-0000-4000-8000-{:012x}",
                    COUNT.fetch_add(1, Ordering::Relaxed)
                ),
                name,
                namespace: "default".into(),
                attempt: 0,
            }),
            linux: Some(LinuxPodSandboxConfig {
                resources: Some(kubelet::resources()),
                security_context: Some(LinuxSandboxSecurityContext {
                    namespace_options: Some(namespaces),
                    seccomp: kubelet::seccomp(ProfileType::RuntimeDefault),
                    ..Default::default()
                }),
                ..Default::default()
            }),
            ..Default::default()
        };
        PodBuilder {
            node: self,
            handler: String::new(),
            config,
            by_kubelet: true,
            is_admitted: false,
        }
    }
}

impl<'a> PodBuilder<'a> {
    pub fn handler(mut self, name: &str) -> Self {
        self.handler = name.into();
        self
    }

    pub fn uid(self, uid: &str) -> Self {
        self.config(|config| config.metadata.get_or_insert_default().uid = uid.into())
    }

    /// Sets the Kubernetes namespace.
    pub fn namespace(self, name: &str) -> Self {
        self.config(|config| config.metadata.get_or_insert_default().namespace = name.into())
    }

    /// Changes the Linux namespaces of the pod and its containers.
    pub fn namespaces(self, edit: impl FnOnce(&mut NamespaceOption)) -> Self {
        self.security(|security| edit(security.namespace_options.get_or_insert_default()))
    }

    /// Puts the pod on the node's network, which needs no CNI plugin.
    pub fn host_network(self) -> Self {
        self.namespaces(|namespaces| namespaces.network = NamespaceMode::Node.into())
    }

    /// Leaves out the kubelet's cgroup, files, mounts and labels, as `crictl` does.
    pub fn without_kubelet(mut self) -> Self {
        self.by_kubelet = false;
        self
    }

    /// Gives the pod a user namespace whose root is `host_id`, and so a network of its own.
    pub fn user_namespace(self, host_id: u32) -> Self {
        let map = vec![IdMapping {
            host_id,
            container_id: 0,
            length: 65536,
        }];
        self.namespaces(|namespaces| {
            namespaces.network = NamespaceMode::Pod.into();
            namespaces.userns_options = Some(UserNamespace {
                mode: NamespaceMode::Pod.into(),
                uids: map.clone(),
                gids: map,
            });
        })
    }

    pub fn security(self, edit: impl FnOnce(&mut LinuxSandboxSecurityContext)) -> Self {
        self.config(|config| {
            edit(
                config
                    .linux
                    .get_or_insert_default()
                    .security_context
                    .get_or_insert_default(),
            )
        })
    }

    pub fn config(mut self, edit: impl FnOnce(&mut PodSandboxConfig)) -> Self {
        edit(&mut self.config);
        self
    }

    /// Does the kubelet's part now, so that [`PodBuilder::run`] is `RunPodSandbox` and nothing else.
    pub fn admit(mut self) -> Self {
        if std::mem::replace(&mut self.is_admitted, true) {
            return self;
        }
        let config = &mut self.config;
        if config.log_directory.is_empty() {
            let PodSandboxMetadata {
                namespace,
                name,
                uid,
                ..
            } = config.metadata.get_or_insert_default();
            config.log_directory = format!("/var/log/pods/{namespace}_{name}_{uid}");
        }
        if self.by_kubelet {
            kubelet::admit(self.node, config);
        }
        let parent = &mut config.linux.get_or_insert_default().cgroup_parent;
        if parent.is_empty() {
            *parent = self.node.cgroup_parent();
        }
        self
    }

    pub fn run(self) -> Result<Pod<'a>> {
        let Self {
            node,
            handler,
            config,
            by_kubelet,
            ..
        } = self.admit();
        let request = RunPodSandboxRequest {
            config: Some(config.clone()),
            runtime_handler: handler,
        };
        let id = call(node.cri().runtime().run_pod_sandbox(request))?.pod_sandbox_id;
        Ok(Pod {
            node,
            id,
            config,
            by_kubelet,
        })
    }
}

pub struct Pod<'a> {
    node: &'a Node,
    pub id: String,
    pub config: PodSandboxConfig,
    by_kubelet: bool,
}

impl Pod<'_> {
    pub fn uid(&self) -> &str {
        &self.config.metadata.as_ref().expect("a pod has a name").uid
    }

    pub fn is_ready(&self) -> Result<bool> {
        let request = PodSandboxStatusRequest {
            pod_sandbox_id: self.id.clone(),
            verbose: false,
        };
        let status = call(self.node.cri().runtime().pod_sandbox_status(request))?.status;
        Ok(status.is_some_and(|status| status.state() == PodSandboxState::SandboxReady))
    }

    pub fn stop(&self) -> Result {
        let request = StopPodSandboxRequest {
            pod_sandbox_id: self.id.clone(),
        };
        call(self.node.cri().runtime().stop_pod_sandbox(request)).map(drop)
    }

    /// Stops and removes the pod, with its containers.
    pub fn remove(&self) -> Result {
        self.stop()?;
        let request = RemovePodSandboxRequest {
            pod_sandbox_id: self.id.clone(),
        };
        call(self.node.cri().runtime().remove_pod_sandbox(request)).map(drop)
    }

    /// Removes the kubelet's cgroup and folders for a pod that is removed. They are no leak, so only
    /// those who make hundreds need this.
    pub fn clean_up(&self) {
        kubelet::clean_up(self.node, &self.config);
    }
}
