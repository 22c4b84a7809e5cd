//! Containers driven through containerd's own API, one call at a time.

use std::ops::{Deref, DerefMut};

use containerd_client::services::v1::container::Runtime;
use containerd_client::services::v1::snapshots::{PrepareSnapshotRequest, RemoveSnapshotRequest};
use containerd_client::services::v1::{
    Container, CreateContainerRequest, CreateTaskRequest, DeleteContainerRequest,
    ExecProcessRequest, ListPidsRequest, PauseTaskRequest, ResumeTaskRequest, UpdateTaskRequest,
};
use containerd_client::types::v1::ProcessInfo;
use containerd_shim::protos::protobuf::Message;
use containerd_shim::protos::shim::oci::Options;
use serde_json::{Value, json};

use crate::rpc::namespaced;
use crate::stdio::Stdio;
use crate::{Image, Io, Node, Output, Process, Result, Shim, call, spec};

const SNAPSHOTTER: &str = "overlayfs";

#[must_use]
pub struct TaskBuilder<'a> {
    node: &'a Node,
    id: String,
    image: Image,
    spec: Value,
    shim: Shim,
    options: Options,
    io: Io,
}

impl Node {
    /// Begins a container that is driven through the task API.
    pub fn task(&self, image: &Image, command: &[&str]) -> TaskBuilder<'_> {
        let id = self.new_id("task");
        TaskBuilder {
            node: self,
            image: image.clone(),
            spec: spec::container(command, &image.env, &self.cgroup(&id)),
            id,
            shim: self.shim(),
            options: Options {
                systemd_cgroup: self.has_systemd_cgroups(),
                ..Options::default()
            },
            io: Io::default(),
        }
    }

    /// Begins a task that does nothing until it is stopped. SIGTERM ends it with status 0.
    pub fn idle_task(&self) -> TaskBuilder<'_> {
        self.task(&Image::busybox(), &["probe", "pause"])
    }

    /// Begins a task that runs a script in busybox.
    pub fn script(&self, script: &str) -> TaskBuilder<'_> {
        self.task(&Image::busybox(), &["sh", "-c", script])
    }
}

impl<'a> TaskBuilder<'a> {
    /// Adds `NAME=value`.
    pub fn env(self, variable: &str) -> Self {
        self.spec(|spec| spec::push(&mut spec["process"]["env"], variable.into()))
    }

    pub fn annotation(self, key: &str, value: &str) -> Self {
        self.spec(|spec| spec["annotations"][key] = value.into())
    }

    /// Shares one shim with the other tasks of this group, as a pod's containers do.
    pub fn group(self, name: &str) -> Self {
        self.annotation("io.containerd.runc.v2.group", name)
    }

    /// Binds a path of the node into the container. `options` is such as `"ro,rshared"`.
    pub fn bind(self, source: &str, target: &str, options: &str) -> Self {
        let options: Vec<_> = ["rbind"].into_iter().chain(options.split(',')).collect();
        let mount =
            json!({"destination": target, "type": "bind", "source": source, "options": options});
        self.spec(|spec| spec::push(&mut spec["mounts"], mount))
    }

    /// Takes a namespace, such as `pid`, from the process `owner` or else from the node.
    pub fn share_namespace(self, kind: &str, owner: Option<u32>) -> Self {
        self.spec(|spec| {
            let namespaces = spec["linux"]["namespaces"].as_array_mut().expect("a list");
            namespaces.retain(|namespace| namespace["type"] != kind);
            namespaces.extend(
                owner.map(|pid| json!({"type": kind, "path": format!("/proc/{pid}/ns/{kind}")})),
            );
        })
    }

    /// Changes the OCI spec.
    pub fn spec(mut self, edit: impl FnOnce(&mut Value)) -> Self {
        edit(&mut self.spec);
        self
    }

    pub fn shim(mut self, shim: Shim) -> Self {
        self.shim = shim;
        self
    }

    /// Changes the runc options, such as `binary_name`.
    pub fn options(mut self, edit: impl FnOnce(&mut Options)) -> Self {
        edit(&mut self.options);
        self
    }

    /// Sets `BinaryName`.
    pub fn binary(self, name: &str) -> Self {
        self.options(|options| options.binary_name = name.into())
    }

    pub fn io(mut self, io: Io) -> Self {
        self.io = io;
        self
    }

    /// Makes the container's record and snapshot. No shim runs until [`Task::create`].
    pub fn define(mut self) -> Task<'a> {
        let (node, id) = (self.node, self.id);
        node.import(&self.image);
        self.spec["process"]["terminal"] = self.io.is_terminal().into();
        let options = prost_types::Any {
            type_url: "containerd.runc.v1.Options".into(),
            value: self.options.write_to_bytes().expect("encode the options"),
        };
        let container = Container {
            id: id.clone(),
            image: self.image.reference(),
            runtime: Some(Runtime {
                name: Shim::Stock.runtime_type().into(),
                options: Some(options.clone()),
            }),
            spec: Some(spec::to_any("Spec", &self.spec)),
            snapshotter: SNAPSHOTTER.into(),
            snapshot_key: id.clone(),
            ..Container::default()
        };
        // The record first: it keeps the snapshot from the garbage collector.
        let request = CreateContainerRequest {
            container: Some(container),
        };
        call(node.client().containers().create(namespaced(request))).expect("record the container");
        let request = PrepareSnapshotRequest {
            snapshotter: SNAPSHOTTER.into(),
            key: id.clone(),
            parent: self.image.chain_id(),
            ..Default::default()
        };
        let snapshot = call(node.client().snapshots().prepare(namespaced(request)));

        let stdio = Stdio::new(node, &id, &self.io);
        let [stdin, stdout, stderr] = stdio.addresses.clone();
        let request = CreateTaskRequest {
            container_id: id.clone(),
            rootfs: snapshot.expect("prepare a snapshot").mounts,
            stdin,
            stdout,
            stderr,
            terminal: stdio.is_terminal,
            // containerd reads the path of a checkpoint from the task's options only.
            options: (!self.options.criu_image_path.is_empty()).then_some(options),
            runtime_path: self.shim.path().into(),
            ..Default::default()
        };
        Task {
            init: Process {
                node,
                id,
                exec_id: String::new(),
                stdio,
            },
            request,
            spec: self.spec,
        }
    }

    pub fn create(self) -> Result<Task<'a>> {
        let task = self.define();
        task.create()?;
        Ok(task)
    }

    pub fn start(self) -> Result<Task<'a>> {
        let task = self.create()?;
        task.start()?;
        Ok(task)
    }

    /// Runs the container to its end, and deletes its task.
    pub fn run(self) -> Result<Output> {
        self.start()?.finish()
    }
}

/// A container, with the methods of its first [`Process`].
pub struct Task<'a> {
    init: Process<'a>,
    /// What [`Task::create`] sends.
    pub request: CreateTaskRequest,
    spec: Value,
}

impl<'a> Task<'a> {
    /// Gives the pid.
    pub fn create(&self) -> Result<u32> {
        Ok(call(
            self.node
                .client()
                .tasks()
                .create(namespaced(self.request.clone())),
        )?
        .pid)
    }

    pub fn pause(&self) -> Result {
        let request = PauseTaskRequest {
            container_id: self.id.clone(),
        };
        call(self.node.client().tasks().pause(namespaced(request)))
    }

    pub fn resume(&self) -> Result {
        let request = ResumeTaskRequest {
            container_id: self.id.clone(),
        };
        call(self.node.client().tasks().resume(namespaced(request)))
    }

    pub fn pids(&self) -> Result<Vec<ProcessInfo>> {
        let request = ListPidsRequest {
            container_id: self.id.clone(),
        };
        Ok(call(self.node.client().tasks().list_pids(namespaced(request)))?.processes)
    }

    /// Takes the OCI spec's `linux.resources`.
    pub fn update(&self, resources: &Value) -> Result {
        let request = UpdateTaskRequest {
            container_id: self.id.clone(),
            resources: Some(spec::to_any("LinuxResources", resources)),
            ..Default::default()
        };
        call(self.node.client().tasks().update(namespaced(request)))
    }

    /// Adds a process and does not start it.
    pub fn add_exec(&self, exec_id: &str, command: &[&str], io: &Io) -> Result<Process<'a>> {
        let node = self.node;
        let stdio = Stdio::new(node, &node.new_id("exec"), io);
        let [stdin, stdout, stderr] = stdio.addresses.clone();
        let mut process = self.spec["process"].clone();
        process["args"] = json!(command);
        process["terminal"] = stdio.is_terminal.into();
        let request = ExecProcessRequest {
            container_id: self.id.clone(),
            exec_id: exec_id.into(),
            stdin,
            stdout,
            stderr,
            terminal: stdio.is_terminal,
            spec: Some(spec::to_any("Process", &process)),
        };
        call(node.client().tasks().exec(namespaced(request)))?;
        Ok(Process {
            node,
            id: self.id.clone(),
            exec_id: exec_id.into(),
            stdio,
        })
    }

    /// Starts a command in the container.
    pub fn spawn(&self, command: &[&str], io: &Io) -> Result<Process<'a>> {
        let process = self.add_exec(&self.node.new_id("exec"), command, io)?;
        process.start()?;
        Ok(process)
    }

    /// Runs a command in the container to its end.
    pub fn exec(&self, command: &[&str]) -> Result<Output> {
        self.spawn(command, &Io::Output)?.finish()
    }

    /// Kills the container and deletes its task.
    pub fn stop(&self) -> Result<Output> {
        self.kill(9)?;
        self.finish()
    }

    /// Removes the record and the snapshot of a container whose task is deleted. They are no leak,
    /// so only those who make thousands need this.
    pub fn remove(self) {
        let client = self.node.client();
        let request = RemoveSnapshotRequest {
            snapshotter: SNAPSHOTTER.into(),
            key: self.id.clone(),
        };
        call(client.snapshots().remove(namespaced(request))).expect("remove the snapshot");
        let request = DeleteContainerRequest {
            id: self.id.clone(),
        };
        call(client.containers().delete(namespaced(request))).expect("remove the container");
    }
}

impl<'a> Deref for Task<'a> {
    type Target = Process<'a>;

    fn deref(&self) -> &Process<'a> {
        &self.init
    }
}

impl DerefMut for Task<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.init
    }
}
