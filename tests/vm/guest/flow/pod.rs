//! Static pods: written for the kubelet, and watched through CRI.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;

use k8s_cri::v1::{
    Container, ContainerFilter, ContainerState, ContainerStatusRequest, ExecSyncRequest,
    ListContainersRequest,
};
use serde_json::{Value, json};
use testnode::{Image, Output, call, eventually};

use super::machine::{MANIFESTS, cri, write};

/// The line that a pod's script logs when it is done.
const DONE: &str = "done\n";

/// A pod with one container of the same name, on the plain Debian image.
#[must_use]
pub struct Manifest(Value);

fn manifest_path(name: &str) -> String {
    format!("{MANIFESTS}/{name}.json")
}

impl Manifest {
    pub fn command(name: &str, command: &[&str]) -> Self {
        let container = json!({
            "name": name,
            "image": Image::debian().reference(),
            "imagePullPolicy": "Never",
            "command": command,
            "volumeMounts": [],
        });
        Self(json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "namespace": "default"},
            "spec": {"containers": [container], "volumes": []},
        }))
    }

    /// Runs a script, and then stays until it is stopped.
    pub fn script(name: &str, script: &str) -> Self {
        let script =
            format!("exec 2>&1; trap exit TERM; {script}; printf '{DONE}'; sleep inf & wait");
        Self::command(name, &["sh", "-c", &script])
    }

    fn set(mut self, key: &str, value: Value) -> Self {
        self.0["spec"]["containers"][0][key] = value;
        self
    }

    pub fn namespace(mut self, name: &str) -> Self {
        self.0["metadata"]["namespace"] = name.into();
        self
    }

    pub fn one_gpu(self) -> Self {
        self.set("resources", json!({"limits": {"nvidia.com/gpu": 1}}))
    }

    pub fn all_gpus_by_variable(self) -> Self {
        self.set(
            "env",
            json!([{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]),
        )
    }

    pub fn without_capabilities(self) -> Self {
        let context = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
        self.set("securityContext", context)
    }

    pub fn host_path(mut self, source: &str, target: &str) -> Self {
        let push = |list: &mut Value, item| list.as_array_mut().expect("a list").push(item);
        let name = format!("volume{}", target.replace('/', "-"));
        let spec = &mut self.0["spec"];
        let source = json!({"path": source, "type": "DirectoryOrCreate"});
        push(
            &mut spec["volumes"],
            json!({"name": name, "hostPath": source}),
        );
        push(
            &mut spec["containers"][0]["volumeMounts"],
            json!({"name": name, "mountPath": target}),
        );
        self
    }

    fn name(&self) -> &str {
        self.0["metadata"]["name"].as_str().expect("a name")
    }

    pub fn write(&self) {
        // The kubelet ignores hidden files, so it never reads half of one.
        let staged = manifest_path(".new");
        write(&staged, self.0.to_string());
        fs::rename(staged, manifest_path(self.name())).expect("rename the manifest");
    }

    pub fn remove(name: &str) {
        fs::remove_file(manifest_path(name)).expect("remove the manifest");
    }

    /// Starts pods made by [`Manifest::script`] together, and waits until their scripts are done.
    pub fn start_all<const N: usize>(manifests: [Self; N]) -> [Pod; N] {
        manifests.iter().for_each(Self::write);
        manifests.map(|manifest| Pod::wait_for(manifest.name()))
    }
}

fn running_container(name: &str) -> Option<Container> {
    let filter = ContainerFilter {
        label_selector: HashMap::from([("io.kubernetes.container.name".into(), name.into())]),
        ..Default::default()
    };
    let request = ListContainersRequest {
        filter: Some(filter),
    };
    let mut containers = call(cri().runtime().list_containers(request))
        .ok()?
        .containers
        .into_iter();
    containers.find(|container| container.state() == ContainerState::ContainerRunning)
}

/// A pod's running container.
pub struct Pod {
    container: Container,
    pid: u64,
    log_path: String,
}

impl Pod {
    pub fn wait_for(name: &str) -> Self {
        let mut container = None;
        eventually(&format!("the pod {name} runs"), || {
            container = running_container(name);
            container.is_some()
        });
        let container = container.expect("it runs");
        let request = ContainerStatusRequest {
            container_id: container.id.clone(),
            verbose: true,
        };
        let answer = call(cri().runtime().container_status(request)).expect("get the status");
        let info: Value = serde_json::from_str(&answer.info["info"]).expect("JSON");
        let pod = Self {
            container,
            pid: info["pid"].as_u64().expect("a pid"),
            log_path: answer.status.expect("a status").log_path,
        };
        eventually(&format!("the script of {name} is done"), || {
            pod.whole_log().ends_with(DONE)
        });
        pod
    }

    pub fn name(&self) -> &str {
        &self.container.labels["io.kubernetes.container.name"]
    }

    pub fn uid(&self) -> &str {
        &self.container.labels["io.kubernetes.pod.uid"]
    }

    pub fn container_id(&self) -> &str {
        &self.container.id
    }

    fn whole_log(&self) -> String {
        let log = fs::read_to_string(&self.log_path).expect("read the log");
        // The time, the stream and a tag come before the text.
        log.split_inclusive('\n')
            .filter_map(|line| line.splitn(4, ' ').nth(3))
            .collect()
    }

    /// What its script logged.
    pub fn log(&self) -> String {
        self.whole_log().trim_end_matches(DONE).into()
    }

    /// The program of its first process's parent.
    pub fn shim(&self) -> PathBuf {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid)).expect("it runs");
        let parent = status
            .lines()
            .find_map(|line| line.strip_prefix("PPid:"))
            .expect("a parent");
        fs::read_link(format!("/proc/{}/exe", parent.trim())).expect("the shim runs")
    }

    pub fn exec(&self, command: &[&str]) -> String {
        let request = ExecSyncRequest {
            container_id: self.container.id.clone(),
            cmd: command.iter().map(ToString::to_string).collect(),
            timeout: 0,
        };
        let answer = call(cri().runtime().exec_sync(request)).expect("exec");
        Output::new(
            answer.exit_code.cast_unsigned(),
            &answer.stdout,
            &answer.stderr,
        )
        .success()
    }

    #[track_caller]
    pub fn assert_undisturbed(&self) {
        let now = Self::wait_for(self.name());
        assert_eq!(
            (now.container_id(), now.pid),
            (self.container_id(), self.pid)
        );
    }

    pub fn runc_made_its_sandbox(&self) -> bool {
        let record = |id| fs::exists(format!("/run/containerd/runc/k8s.io/{id}")).expect("look");
        assert!(
            record(&self.container.id),
            "runc keeps its records elsewhere"
        );
        record(&self.container.pod_sandbox_id)
    }

    /// Whether containerd has deleted its tasks.
    pub fn is_gone(&self) -> bool {
        let bundles = "/run/containerd/io.containerd.runtime.v2.task/k8s.io";
        let ids = [&self.container.id, &self.container.pod_sandbox_id];
        ids.iter()
            .all(|id| !fs::exists(format!("{bundles}/{id}")).expect("look for a bundle"))
    }
}
