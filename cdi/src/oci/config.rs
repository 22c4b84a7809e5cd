use std::path::Path;

use serde_json::Value;

use super::json::{given, items, strings};
use super::{Cri, MountView};
use crate::{Error, files};

/// A container's `config.json`, as a tree that keeps order and unknown fields.
///
/// `oci_spec::runtime::Spec` is not used: a round trip through it drops fields that it does not
/// know, and turns the inert `CAP_CAP_SYS_ADMIN` into a real grant.
#[derive(Debug, Clone, PartialEq)]
pub struct OciConfig {
    pub(super) json: Value,
}

impl OciConfig {
    pub fn load(path: &Path) -> Result<Self, Error> {
        let bytes = files::read(path).map_err(|error| Error::file("read", path, error))?;
        Self::parse(&bytes).map_err(|error| Error::file("parse", path, error))
    }

    pub fn parse(bytes: &[u8]) -> serde_json::Result<Self> {
        Ok(Value::Object(serde_json::from_slice(bytes)?).into())
    }

    pub fn json(&self) -> &Value {
        &self.json
    }

    /// Replaces the file atomically, keeping its mode and owner.
    pub fn save(&self, path: &Path) -> Result<(), Error> {
        files::write_json(path, &self.json)
    }

    /// The value that the main process would see: of repeated entries, the last.
    pub fn env(&self, name: &str) -> Option<&str> {
        let mut entries = strings(&self.json["process"]["env"]).rev();
        entries.find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
    }

    /// An empty annotation counts as none.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        given(&self.json["annotations"][key])
    }

    /// What containerd's CRI plugin says about the container.
    pub fn cri(&self) -> Cri<'_> {
        Cri::new(|key| self.annotation(key))
    }

    pub fn mounts(&self) -> impl DoubleEndedIterator<Item = MountView<'_>> + ExactSizeIterator {
        items(&self.json["mounts"]).iter().map(MountView)
    }

    /// The hooks of one stage, such as `createContainer`.
    pub fn hooks(&self, stage: &str) -> &[Value] {
        items(&self.json["hooks"][stage])
    }

    /// The device nodes that the runtime is to make.
    pub fn devices(&self) -> &[Value] {
        items(&self.json["linux"]["devices"])
    }

    /// The major and minor number of each character device that the cgroup allows by both.
    pub fn allowed_character_devices(&self) -> impl Iterator<Item = (u64, u64)> {
        (items(&self.json["linux"]["resources"]["devices"]).iter())
            .filter(|rule| rule["allow"] == true && rule["type"] == "c")
            .filter_map(|rule| rule["major"].as_u64().zip(rule["minor"].as_u64()))
    }

    pub fn cgroups_path(&self) -> Option<&str> {
        given(&self.json["linux"]["cgroupsPath"])
    }

    /// Whether the runtime makes a new namespace of this type, and joins no other's.
    pub fn has_own_namespace(&self, kind: &str) -> bool {
        self.namespace(kind)
            .is_some_and(|entry| given(&entry["path"]).is_none())
    }

    pub fn has_user_namespace(&self) -> bool {
        self.namespace("user").is_some()
    }

    fn namespace(&self, kind: &str) -> Option<&Value> {
        let mut namespaces = items(&self.json["linux"]["namespaces"]).iter();
        namespaces.find(|entry| entry["type"] == kind)
    }

    /// Whether the runtime leaves the container's mounts in the host's peer groups.
    pub fn has_shared_root(&self) -> bool {
        let propagation = self.json["linux"]["rootfsPropagation"].as_str();
        matches!(propagation, Some("shared" | "rshared"))
    }

    /// Whether the container may hold `CAP_SYS_ADMIN` over the host, and so can take any device.
    pub fn is_privileged(&self) -> bool {
        let mut bounding = strings(&self.json["process"]["capabilities"]["bounding"]);
        bounding.any(|name| name == "CAP_SYS_ADMIN") && !self.has_user_namespace()
    }
}

impl From<Value> for OciConfig {
    fn from(json: Value) -> Self {
        Self { json }
    }
}
