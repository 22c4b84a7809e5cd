use std::path::Path;

use serde_json::Value;

use crate::numbers::Spellings;
use crate::{Error, files};

/// A container's `config.json`, as a tree that keeps order, unknown fields and big numbers.
///
/// `oci_spec::runtime::Spec` is not used: a round trip through it drops fields that it does not
/// know, and turns the inert `CAP_CAP_SYS_ADMIN` into a real grant.
#[derive(Debug, Clone)]
pub struct OciConfig {
    json: Value,
    spellings: Spellings,
}

impl OciConfig {
    pub fn load(path: &Path) -> Result<Self, Error> {
        let bytes = files::read(path).map_err(|error| Error::file("read", path, error))?;
        Self::parse(&bytes).map_err(|error| Error::file("parse", path, error))
    }

    pub fn parse(bytes: &[u8]) -> serde_json::Result<Self> {
        let json = Value::Object(serde_json::from_slice(bytes)?);
        let spellings = Spellings::of(&json, bytes);
        Ok(Self { json, spellings })
    }

    pub fn json(&self) -> &Value {
        &self.json
    }

    pub fn json_mut(&mut self) -> &mut Value {
        &mut self.json
    }

    /// Replaces the file atomically, keeping its mode and owner.
    pub fn save(&self, path: &Path) -> Result<(), Error> {
        let bytes = self.spellings.write(&self.json).map_err(Into::into);
        bytes
            .and_then(|bytes| files::write_atomically(path, &bytes))
            .map_err(|error| Error::file("write", path, error))
    }

    pub(crate) fn env(&self, name: &str) -> Option<&str> {
        variable(&self.json["process"], name)
    }

    pub(crate) fn annotation(&self, key: &str) -> Option<&str> {
        let value = self.json["annotations"][key].as_str();
        value.filter(|value| !value.is_empty())
    }

    pub(crate) fn mounts(&self) -> &[Value] {
        items(&self.json["mounts"])
    }

    /// `sandbox` or `container`, for what containerd's CRI plugin creates.
    pub(crate) fn kubernetes_role(&self) -> Option<&str> {
        self.annotation("io.kubernetes.cri.container-type")
    }

    pub(crate) fn has_user_namespace(&self) -> bool {
        let namespaces = items(&self.json["linux"]["namespaces"]);
        namespaces.iter().any(|entry| entry["type"] == "user")
    }

    /// Whether the container may hold `CAP_SYS_ADMIN` over the host, and so can take any device.
    pub(crate) fn is_privileged(&self) -> bool {
        let mut bounding = strings(&self.json["process"]["capabilities"]["bounding"]);
        bounding.any(|name| name == "CAP_SYS_ADMIN") && !self.has_user_namespace()
    }
}

impl From<Value> for OciConfig {
    fn from(json: Value) -> Self {
        let spellings = Spellings::default();
        Self { json, spellings }
    }
}

/// The items of an array. Anything else has none.
pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn strings(list: &Value) -> impl DoubleEndedIterator<Item = &str> {
    items(list).iter().filter_map(Value::as_str)
}

/// The value that an OCI process would see: of repeated entries, the last.
pub(crate) fn variable<'a>(process: &'a Value, name: &str) -> Option<&'a str> {
    let mut entries = strings(&process["env"]).rev();
    entries.find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
}
