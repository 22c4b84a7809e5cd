//! A node in a folder. Its GPUs are links to devices that every machine has, so no test needs root.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use cdi::{Access, Error, Launch, OciConfig, Plan, Planner, Run, Settings};
use serde_json::{Value, json};
use tempfile::TempDir;

/// Each stand-in node, and the device of major 1 behind it.
pub const NODES: [(&str, &str, u32); 4] = [
    ("nvidia0", "/dev/zero", 5),
    ("nvidia1", "/dev/full", 7),
    ("nvidia2", "/dev/random", 8),
    ("nvidiactl", "/dev/null", 3),
];
pub const SPEC: &str = "run/nvidia.yaml";

pub struct Node {
    root: TempDir,
    pub settings: Settings,
}

impl Node {
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let at = |path: &str| root.path().join(path);
        let mut settings = Settings {
            spec_dirs: vec![at("etc"), at("run")],
            nvidia_ctk: Some(at("nvidia-ctk").display().to_string()),
            machine_root: root.path().into(),
            ..Settings::default()
        };
        settings.guard.checkpoint = at("checkpoint");
        let node = Self { root, settings };
        for (name, device, _) in NODES {
            node.link(&format!("dev/{name}"), device);
        }
        node.write("libcuda.so", "");
        node.write(SPEC, node.spec().to_string());
        node
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path)
    }

    fn place(&self, path: &str) -> PathBuf {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn link(&self, path: &str, target: &str) {
        symlink(target, self.place(path)).unwrap();
    }

    /// Writes a file that has long since settled.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::write(self.place(path), content).unwrap();
        let long_ago = SystemTime::now() - Duration::from_secs(60);
        let file = File::open(self.path(path)).unwrap();
        file.set_modified(long_ago).unwrap();
    }

    pub fn remove(&self, path: &str) {
        fs::remove_file(self.path(path)).unwrap();
    }

    pub fn device_node(&self, name: &str) -> Value {
        json!({"path": format!("/dev/{name}"), "hostPath": self.path(&format!("dev/{name}"))})
    }

    pub fn device(&self, name: &str, gpus: &[u32]) -> Value {
        let nodes = gpus
            .iter()
            .map(|gpu| self.device_node(&format!("nvidia{gpu}")));
        json!({"name": name, "containerEdits": {"deviceNodes": Vec::from_iter(nodes)}})
    }

    /// Three GPUs by index, then by UUID, then `all`.
    pub fn spec(&self) -> Value {
        let by_index = (0..3).map(|gpu| self.device(&gpu.to_string(), &[gpu]));
        let by_uuid = (0..3).map(|gpu| self.device(&format!("GPU-abc{gpu}"), &[gpu]));
        let all = self.device("all", &[0, 1, 2]);
        json!({
            "cdiVersion": "1.1.0",
            "kind": "nvidia.com/gpu",
            "devices": Vec::from_iter(by_index.chain(by_uuid).chain([all])),
            "containerEdits": {
                "env": ["NVIDIA_VISIBLE_DEVICES=void"],
                "deviceNodes": [self.device_node("nvidiactl")],
                "mounts": [{
                    "hostPath": self.path("libcuda.so"),
                    "containerPath": "/usr/lib/libcuda.so",
                    "options": ["ro", "bind"],
                }],
                "hooks": [{"hookName": "createContainer", "path": "/bin/hook", "args": ["hook"]}],
            },
        })
    }

    pub fn change_spec(&self, change: impl FnOnce(&mut Value)) {
        let mut spec = self.spec();
        change(&mut spec);
        self.write(SPEC, spec.to_string());
    }

    pub fn plan(&self, config: &Value) -> Result<Plan, Error> {
        cdi::plan(&config.clone().into(), &self.settings)
    }

    /// Plans as the shim does, on a node where `nvidia-ctk` must not be run.
    pub fn create(&self, config: &Value) -> Result<Plan, Error> {
        self.create_with(config, &|command, _| panic!("ran {command:?}"))
    }

    pub fn create_with(&self, config: &Value, run: Run) -> Result<Plan, Error> {
        create(config, &self.settings, &Access::full(run))
    }

    #[track_caller]
    pub fn edited(&self, config: &Value) -> Value {
        let mut edited = OciConfig::from(config.clone());
        self.plan(config).unwrap().edit(&mut edited).unwrap();
        edited.json().clone()
    }

    /// The nodes that a container gets, such as `nvidia0 nvidiactl`.
    #[track_caller]
    pub fn nodes(&self, config: &Value) -> String {
        nodes(&self.plan(config).unwrap())
    }

    #[track_caller]
    pub fn error(&self, config: &Value) -> String {
        self.plan(config).unwrap_err().to_string()
    }
}

/// Takes the steps of a create.
pub fn create(config: &Value, settings: &Settings, access: &Access) -> Result<Plan, Error> {
    let config = config.clone().into();
    let mut planner = Planner::new(&config, settings)?;
    planner.await_writers(&|| false)?;
    planner.renew_stale_spec(access)?;
    planner.await_missing_spec(&|| false)?;
    planner.into_plan(&Launch::imagined())
}

pub fn nodes(plan: &Plan) -> String {
    let paths = plan.edits.devices.iter().map(|node| node.path());
    let mut names = Vec::from_iter(paths.map(|it| it.to_str().unwrap().replace("/dev/", "")));
    names.sort();
    names.join(" ")
}

pub fn with_env(env: &[&str]) -> Value {
    json!({"process": {"env": env}})
}

pub fn asking(devices: &str) -> Value {
    with_env(&[&format!("NVIDIA_VISIBLE_DEVICES={devices}")])
}

pub fn privileged(mut config: Value) -> Value {
    config["process"]["capabilities"]["bounding"] = json!(["CAP_SYS_ADMIN"]);
    config
}

pub fn push(list: &mut Value, item: Value) {
    list.as_array_mut().unwrap().push(item);
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in {text:?}");
    }
}
