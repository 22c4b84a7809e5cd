//! Pods, driven through CRI as the kubelet drives them.

mod container;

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
}

impl Node {
    /// Begins a pod in the namespace `default`, on the node's network and the default handler.
    pub fn pod(&self) -> PodBuilder<'_> {
        self.import(&Image::pause());
        let name = self.new_id("pod");
        let namespaces = NamespaceOption {
            network: NamespaceMode::Node.into(),
            pid: NamespaceMode::Container.into(),
            ..Default::default()
        };
        let config = PodSandboxConfig {
            log_directory: format!("/run/node/logs/{name}"),
            metadata: Some(PodSandboxMetadata {
                uid: format!("uid-of-{name}"),
                name,
                namespace: "default".into(),
                attempt: 0,
            }),
            linux: Some(LinuxPodSandboxConfig {
                cgroup_parent: self.cgroup_parent(),
                security_context: Some(LinuxSandboxSecurityContext {
                    namespace_options: Some(namespaces),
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

    /// `RunPodSandbox`, and nothing else.
    pub fn run(self) -> Result<Pod<'a>> {
        let Self {
            node,
            handler,
            config,
        } = self;
        let request = RunPodSandboxRequest {
            config: Some(config.clone()),
            runtime_handler: handler,
        };
        let id = call(node.cri().runtime().run_pod_sandbox(request))?.pod_sandbox_id;
        Ok(Pod { node, id, config })
    }
}

pub struct Pod<'a> {
    node: &'a Node,
    pub id: String,
    pub config: PodSandboxConfig,
}

impl Pod<'_> {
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
}
