//! The kubelet's record of what its device plugins have allocated.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;
use serde::Deserialize;

/// The kubelet replaces the file by rename. Its checksum hashes Go's in-memory form, so it is not
/// checked here.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct KubeletRecord<'a> {
    #[serde(borrow)]
    data: Data<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Data<'a> {
    #[serde(borrow)]
    pod_device_entries: Option<Vec<Entry<'a>>>,
}

/// One container's share of one resource. `DeviceIDs` is not read: GPU sharers make those up.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Entry<'a> {
    #[serde(borrow, rename = "PodUID")]
    pub pod_uid: Cow<'a, str>,
    #[serde(borrow)]
    pub container_name: Cow<'a, str>,
    #[serde(borrow)]
    resource_name: Cow<'a, str>,
    #[serde(borrow)]
    alloc_resp: Option<Base64<'a>>,
}

#[derive(Deserialize)]
struct Base64<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> KubeletRecord<'a> {
    pub fn parse(text: &'a str) -> Result<Self, String> {
        serde_json::from_str(text).map_err(|error| error.to_string())
    }

    pub fn entries(&self) -> &[Entry<'a>] {
        self.data.pod_device_entries.as_deref().unwrap_or_default()
    }
}

impl Entry<'_> {
    pub fn response(&self) -> Result<Response, String> {
        let text = self.alloc_resp.as_ref().map_or("", |text| &text.0);
        let bytes = BASE64_STANDARD.decode(text).map_err(|it| it.to_string());
        bytes
            .and_then(|bytes| Response::decode(&*bytes).map_err(|it| it.to_string()))
            .map_err(|cause| format!("bad AllocResp for {:?}: {cause}", self.resource_name))
    }
}

/// `ContainerAllocateResponse` of the device plugin API, v1beta1.
#[derive(Message)]
pub(super) struct Response {
    #[prost(btree_map = "string, string", tag = "1")]
    pub envs: BTreeMap<String, String>,
    #[prost(message, repeated, tag = "2")]
    pub mounts: Vec<HostPath>,
    #[prost(message, repeated, tag = "3")]
    pub devices: Vec<HostPath>,
    #[prost(btree_map = "string, string", tag = "4")]
    pub annotations: BTreeMap<String, String>,
    #[prost(message, repeated, tag = "5")]
    pub cdi_devices: Vec<CdiDevice>,
}

/// The fields that `Mount` and `DeviceSpec` share.
#[derive(Message)]
pub(super) struct HostPath {
    #[prost(string, tag = "1")]
    pub container_path: String,
    #[prost(string, tag = "2")]
    pub host_path: String,
}

#[derive(Message)]
pub(super) struct CdiDevice {
    #[prost(string, tag = "1")]
    pub name: String,
}
