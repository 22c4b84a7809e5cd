//! The kubelet's record of what the device plugin gave to whom.

use std::collections::BTreeMap;
use std::fs;
use std::sync::{Mutex, PoisonError};

use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;
use serde_json::{Value, json};

use crate::Host;

const RESOURCE: &str = "nvidia.com/gpu";

/// The part of a device plugin's answer that its four list strategies fill.
#[derive(Message)]
struct ContainerAllocateResponse {
    #[prost(btree_map = "string, string", tag = "1")]
    envs: BTreeMap<String, String>,
    #[prost(message, repeated, tag = "2")]
    mounts: Vec<Mount>,
    #[prost(btree_map = "string, string", tag = "4")]
    annotations: BTreeMap<String, String>,
    #[prost(message, repeated, tag = "5")]
    cdi_devices: Vec<CdiDevice>,
}

#[derive(Message)]
struct Mount {
    #[prost(string, tag = "1")]
    container_path: String,
    #[prost(string, tag = "2")]
    host_path: String,
}

#[derive(Message)]
struct CdiDevice {
    #[prost(string, tag = "1")]
    name: String,
}

/// The GPUs of one container.
pub struct Allocation {
    entry: Value,
    response: ContainerAllocateResponse,
}

impl Allocation {
    /// Where the kubelet keeps them.
    pub const CHECKPOINT: &str = "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint";

    /// `gpus` is a value of `NVIDIA_VISIBLE_DEVICES`.
    pub fn new(pod_uid: &str, container: &str, gpus: &str) -> Self {
        Self::empty(pod_uid, container)
            .resource(RESOURCE, gpus)
            .env("NVIDIA_VISIBLE_DEVICES", gpus)
    }

    /// One whose answer has nothing in it yet.
    pub fn empty(pod_uid: &str, container: &str) -> Self {
        Self {
            entry: json!({"PodUID": pod_uid, "ContainerName": container, "ResourceName": RESOURCE}),
            response: ContainerAllocateResponse::default(),
        }
    }

    /// Sets the resource, and the ids by which the kubelet counts it, joined by commas.
    pub fn resource(mut self, name: &str, ids: &str) -> Self {
        self.entry["ResourceName"] = name.into();
        self.entry["DeviceIDs"] = json!({"-1": Vec::from_iter(ids.split(','))});
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.response.envs.insert(name.into(), value.into());
        self
    }

    pub fn mount(mut self, source: &str, target: &str) -> Self {
        self.response.mounts.push(Mount {
            container_path: target.into(),
            host_path: source.into(),
        });
        self
    }

    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.response.annotations.insert(key.into(), value.into());
        self
    }

    pub fn cdi_device(mut self, name: &str) -> Self {
        let name = name.into();
        self.response.cdi_devices.push(CdiDevice { name });
        self
    }

    fn to_json(&self) -> Value {
        let mut entry = self.entry.clone();
        entry["AllocResp"] = BASE64_STANDARD.encode(self.response.encode_to_vec()).into();
        entry
    }
}

impl Host {
    /// Writes a STAND-IN for the kubelet's checkpoint. Its checksum is not real.
    pub fn allocate(&self, allocations: &[Allocation]) {
        self.allocate_with(&[RESOURCE], allocations);
    }

    /// Adds one to those that the checkpoint has.
    pub fn add_allocation(&self, allocation: &Allocation) {
        static WRITER: Mutex<()> = Mutex::new(());
        let _alone = WRITER.lock().unwrap_or_else(PoisonError::into_inner);
        let file = self.reach(Allocation::CHECKPOINT);
        if !file.exists() {
            self.allocate(&[]);
        }
        let mut checkpoint: Value = serde_json::from_str(&self.read(Allocation::CHECKPOINT))
            .expect("the checkpoint is JSON");
        crate::spec::push(
            &mut checkpoint["Data"]["PodDeviceEntries"],
            allocation.to_json(),
        );
        // By rename, as the kubelet does: a shim may be reading it.
        let staged = file.with_extension("new");
        fs::write(&staged, checkpoint.to_string())
            .and_then(|()| fs::rename(staged, file))
            .expect("write the checkpoint");
    }

    /// As [`Host::allocate`], with these resources registered.
    pub fn allocate_with(&self, resources: &[&str], allocations: &[Allocation]) {
        let entries = Vec::from_iter(allocations.iter().map(Allocation::to_json));
        let registered = Value::from_iter(resources.iter().map(|&name| (name, json!([]))));
        let data = json!({"PodDeviceEntries": entries, "RegisteredDevices": registered});
        self.write(
            Allocation::CHECKPOINT,
            json!({"Data": data, "Checksum": 0}).to_string(),
        );
    }
}
