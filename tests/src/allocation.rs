//! The kubelet's record of what the device plugin gave to whom.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;
use serde_json::json;

use crate::Host;

const RESOURCE: &str = "nvidia.com/gpu";

/// The part of a device plugin's answer that the `envvar` strategy fills.
#[derive(Message)]
struct ContainerAllocateResponse {
    #[prost(btree_map = "string, string", tag = "1")]
    envs: BTreeMap<String, String>,
}

/// The GPUs of one container.
pub struct Allocation(serde_json::Value);

impl Allocation {
    /// Where the kubelet keeps them.
    pub const CHECKPOINT: &str = "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint";

    /// `gpus` is a value of `NVIDIA_VISIBLE_DEVICES`.
    pub fn new(pod_uid: &str, container: &str, gpus: &str) -> Self {
        let envs = [("NVIDIA_VISIBLE_DEVICES".into(), gpus.into())].into();
        Self(json!({
            "PodUID": pod_uid,
            "ContainerName": container,
            "ResourceName": RESOURCE,
            "DeviceIDs": {"-1": Vec::from_iter(gpus.split(','))},
            "AllocResp": BASE64_STANDARD.encode(ContainerAllocateResponse { envs }.encode_to_vec()),
        }))
    }
}

impl Host {
    /// Writes a STAND-IN for the kubelet's checkpoint, which arms the guard. Its checksum is not real.
    pub fn allocate(&self, allocations: &[Allocation]) {
        let entries = Vec::from_iter(allocations.iter().map(|allocation| &allocation.0));
        let data = json!({"PodDeviceEntries": entries, "RegisteredDevices": {RESOURCE: []}});
        self.write(
            Allocation::CHECKPOINT,
            json!({"Data": data, "Checksum": 0}).to_string(),
        );
    }
}
