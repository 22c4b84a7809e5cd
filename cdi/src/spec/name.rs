//! Kinds (`vendor/class`) and qualified device names (`vendor/class=name`).

use std::fmt;

use serde::{Deserialize, Serialize};

pub const NVIDIA_GPU_KIND: &str = "nvidia.com/gpu";
pub(crate) const ALL: &str = "all";
pub(crate) const NONE: &str = "none";

/// A device as it was asked for. The name need not be valid, and then no spec defines it.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", from = "String")]
pub struct DeviceName {
    pub kind: String,
    pub name: String,
}

impl DeviceName {
    pub fn new(kind: &str, name: &str) -> Self {
        Self {
            kind: kind.to_owned(),
            name: name.to_owned(),
        }
    }

    /// Reads a qualified name, or else a short name of `default_kind`.
    pub fn parse(text: &str, default_kind: &str) -> Self {
        let qualified = text.split_once('=').filter(|(kind, _)| is_kind(kind));
        let (kind, name) = qualified.unwrap_or((default_kind, text));
        Self::new(kind, name)
    }

    /// The form in which names are compared: UUIDs ignore letter case, other names do not.
    pub(crate) fn key(&self) -> String {
        key(&self.kind, &self.name)
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}={}", self.kind, self.name)
    }
}

impl From<DeviceName> for String {
    fn from(name: DeviceName) -> Self {
        name.to_string()
    }
}

impl From<String> for DeviceName {
    fn from(text: String) -> Self {
        Self::parse(&text, NVIDIA_GPU_KIND)
    }
}

pub(crate) fn key(kind: &str, name: &str) -> String {
    let mut key = [kind, "=", name].concat();
    if is_uuid(name) {
        key[kind.len()..].make_ascii_lowercase();
    }
    key
}

pub fn is_uuid(name: &str) -> bool {
    name.get(..4).is_some_and(|prefix| {
        prefix.eq_ignore_ascii_case("GPU-") || prefix.eq_ignore_ascii_case("MIG-")
    })
}

pub(crate) fn split_list(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|it| !it.is_empty())
}

pub(crate) fn is_kind(text: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphabetic()) && is_word(part, b"_-.")
    };
    text.split_once('/')
        .is_some_and(|(vendor, class)| is_part(vendor) && is_part(class))
}

pub(crate) fn is_device_name(text: &str) -> bool {
    is_word(text, b"_-.:")
}

/// Letters and digits, with `inner` allowed except at either end.
fn is_word(text: &str, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    let allowed = |byte: &u8| byte.is_ascii_alphanumeric() || inner.contains(byte);
    bytes.first().is_some_and(u8::is_ascii_alphanumeric)
        && bytes.last().is_some_and(u8::is_ascii_alphanumeric)
        && bytes.iter().all(allowed)
}
