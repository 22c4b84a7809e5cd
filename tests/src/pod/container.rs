//! A pod's containers.

use k8s_cri::v1::{
    ContainerConfig, ContainerMetadata, ContainerState, ContainerStatus, ContainerStatusRequest,
    CreateContainerRequest, ExecSyncRequest, KeyValue, LinuxContainerConfig,
    LinuxContainerSecurityContext, Mount, RemoveContainerRequest, StartContainerRequest,
    StopContainerRequest,
};

use super::{Pod, kubelet};
use crate::cri::image_spec;
use crate::{Allocation, Image, Node, Output, Result, call, eventually};

#[must_use]
pub struct ContainerBuilder<'a> {
    node: &'a Node,
    request: CreateContainerRequest,
    by_kubelet: bool,
    gpus: Option<String>,
}

impl<'a> Pod<'a> {
    pub fn container(&self, image: &Image, command: &[&str]) -> ContainerBuilder<'a> {
        let node = self.node;
        node.import(image);
        let name = node.new_id("container");
        let config = ContainerConfig {
            log_path: format!("{name}/0.log"),
            metadata: Some(ContainerMetadata { name, attempt: 0 }),
            image: Some(image_spec(&image.reference())),
            command: command.iter().map(ToString::to_string).collect(),
            linux: Some(LinuxContainerConfig {
                resources: Some(kubelet::resources()),
                security_context: Some(kubelet::container_security()),
            }),
            ..Default::default()
        };
        let request = CreateContainerRequest {
            pod_sandbox_id: self.id.clone(),
            config: Some(config),
            sandbox_config: Some(self.config.clone()),
        };
        let security = self
            .config
            .linux
            .as_ref()
            .and_then(|linux| linux.security_context.as_ref());
        let namespaces = security.and_then(|security| security.namespace_options.clone());
        ContainerBuilder {
            node,
            request,
            by_kubelet: self.by_kubelet,
            gpus: None,
        }
        .security(|security| security.namespace_options = namespaces)
    }

    /// Begins a container that runs a script in busybox.
    pub fn script(&self, script: &str) -> ContainerBuilder<'a> {
        self.container(&Image::busybox(), &["sh", "-c", script])
    }
}

impl<'a> ContainerBuilder<'a> {
    pub fn name(self, name: &str) -> Self {
        self.config(|config| config.metadata.get_or_insert_default().name = name.into())
    }

    /// Adds `NAME=value`.
    pub fn env(self, variable: &str) -> Self {
        let (key, value) = variable.split_once('=').expect("NAME=value");
        self.config(|config| {
            config.envs.push(KeyValue {
                key: key.into(),
                value: value.into(),
            })
        })
    }

    /// Gives it GPUs as the kubelet and the device plugin do: by a value of `NVIDIA_VISIBLE_DEVICES`,
    /// and an allocation in the kubelet's checkpoint.
    pub fn gpus(mut self, list: &str) -> Self {
        self.gpus = Some(list.into());
        self.env(&format!("NVIDIA_VISIBLE_DEVICES={list}"))
    }

    pub fn mount(self, source: &str, target: &str, readonly: bool) -> Self {
        let mount = Mount {
            host_path: source.into(),
            container_path: target.into(),
            readonly,
            ..Default::default()
        };
        self.config(|config| config.mounts.push(mount))
    }

    pub fn security(self, edit: impl FnOnce(&mut LinuxContainerSecurityContext)) -> Self {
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

    pub fn config(mut self, edit: impl FnOnce(&mut ContainerConfig)) -> Self {
        edit(self.request.config.get_or_insert_default());
        self
    }

    /// Does the kubelet's part now, so that [`ContainerBuilder::create`] is `CreateContainer` and
    /// nothing else.
    pub fn admit(mut self) -> Self {
        let pod = self.request.sandbox_config.get_or_insert_default();
        let config = self.request.config.get_or_insert_default();
        if let Some(gpus) = &self.gpus.take() {
            let uid = &pod.metadata.get_or_insert_default().uid;
            let name = &config.metadata.get_or_insert_default().name;
            self.node.add_allocation(&Allocation::new(uid, name, gpus));
        }
        if std::mem::take(&mut self.by_kubelet) {
            kubelet::prepare(self.node, pod, config);
        }
        self
    }

    /// `CreateContainer`, which does not involve the shim.
    pub fn create(self) -> Result<Container<'a>> {
        let Self { node, request, .. } = self.admit();
        let id = call(node.cri().runtime().create_container(request))?.container_id;
        Ok(Container { node, id })
    }

    pub fn start(self) -> Result<Container<'a>> {
        let container = self.create()?;
        container.start()?;
        Ok(container)
    }

    /// Runs the container to its end.
    pub fn run(self) -> Result<Output> {
        self.start()?.finish()
    }
}

pub struct Container<'a> {
    node: &'a Node,
    pub id: String,
}

impl Container<'_> {
    /// `StartContainer`, and nothing else.
    pub fn start(&self) -> Result {
        let request = StartContainerRequest {
            container_id: self.id.clone(),
        };
        call(self.node.cri().runtime().start_container(request)).map(drop)
    }

    pub fn status(&self) -> Result<ContainerStatus> {
        let request = ContainerStatusRequest {
            container_id: self.id.clone(),
            verbose: false,
        };
        Ok(call(self.node.cri().runtime().container_status(request))?
            .status
            .unwrap_or_default())
    }

    /// `ExecSync`.
    pub fn exec(&self, command: &[&str]) -> Result<Output> {
        let cmd = command.iter().map(ToString::to_string).collect();
        let request = ExecSyncRequest {
            container_id: self.id.clone(),
            cmd,
            timeout: 0,
        };
        let reply = call(self.node.cri().runtime().exec_sync(request))?;
        Ok(Output::new(
            reply.exit_code.cast_unsigned(),
            &reply.stdout,
            &reply.stderr,
        ))
    }

    /// Sends SIGTERM, and SIGKILL after the grace period.
    pub fn stop(&self, grace_seconds: i64) -> Result {
        let request = StopContainerRequest {
            container_id: self.id.clone(),
            timeout: grace_seconds,
        };
        call(self.node.cri().runtime().stop_container(request)).map(drop)
    }

    pub fn remove(&self) -> Result {
        let request = RemoveContainerRequest {
            container_id: self.id.clone(),
        };
        call(self.node.cri().runtime().remove_container(request)).map(drop)
    }

    /// Waits for the exit, and gives the status and the whole log.
    pub fn finish(&self) -> Result<Output> {
        let is_running =
            |status: ContainerStatus| status.state() != ContainerState::ContainerExited;
        eventually("the container exits", || {
            !self.status().is_ok_and(is_running)
        });
        self.log()
    }

    /// What the container has logged so far.
    pub fn log(&self) -> Result<Output> {
        let status = self.status()?;
        let mut output = Output {
            status: status.exit_code.cast_unsigned(),
            ..Output::default()
        };
        for line in self.node.read(&status.log_path).lines() {
            let [_time, stream, tag, text] = line.splitn(4, ' ').collect::<Vec<_>>()[..] else {
                continue;
            };
            let log = if stream == "stdout" {
                &mut output.stdout
            } else {
                &mut output.stderr
            };
            log.push_str(text);
            // Any other tag marks part of a long line.
            if tag == "F" {
                log.push('\n');
            }
        }
        Ok(output)
    }
}
