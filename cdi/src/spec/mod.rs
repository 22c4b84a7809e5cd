//! CDI as any vendor uses it: the schema through version 1.1.0, names, and the node's spec files.

mod any_case;
pub(crate) mod catalog;
mod fault;
pub(crate) mod host;
pub(crate) mod name;
mod validate;
pub(crate) mod writer;

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::error::quoted_line;
use any_case::AnyCase;
pub use catalog::{Definition, SpecFile, Specs};
pub use host::{DeviceNumber, host_number};
pub use name::{DeviceName, NVIDIA_GPU_KIND, is_uuid};
pub(crate) use validate::STAGES;

/// As many as the events that the YAML parser allows.
const MAX_JSON_MARKS: usize = 1_000_000;

/// Declares structs that read as the reference implementation's do: field names in any letter
/// case, null for an absent field, and no unknown or repeated field.
macro_rules! schema {
    ($(
        $(#[$doc:meta])*
        struct $name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty,)* }
    )*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(remote = "Self", rename_all = "camelCase", deny_unknown_fields)]
        pub struct $name {$(
            $(#[$attribute])*
            #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
            pub $field: $type,
        )*}

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                Self::deserialize(AnyCase(deserializer))
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                Self::serialize(self, serializer)
            }
        }
    )*};
}

schema! {
    /// One spec file: the devices of one kind, and the edits that all of them need.
    struct Spec {
        cdi_version: String,
        kind: String,
        annotations: BTreeMap<String, String>,
        devices: Vec<Device>,
        container_edits: ContainerEdits,
    }

    struct Device {
        name: String,
        annotations: BTreeMap<String, String>,
        container_edits: ContainerEdits,
    }

    struct ContainerEdits {
        env: Vec<String>,
        device_nodes: Vec<DeviceNode>,
        net_devices: Vec<NetDevice>,
        hooks: Vec<Hook>,
        mounts: Vec<Mount>,
        intel_rdt: Option<Box<IntelRdt>>,
        additional_gids: Vec<u32>,
    }

    struct DeviceNode {
        path: String,
        host_path: String,
        #[serde(rename = "type")]
        node_type: String,
        major: i64,
        minor: i64,
        file_mode: Option<u32>,
        permissions: String,
        uid: Option<u32>,
        gid: Option<u32>,
    }

    struct Mount {
        host_path: String,
        container_path: String,
        options: Vec<String>,
        #[serde(rename = "type")]
        mount_type: String,
    }

    struct Hook {
        hook_name: String,
        path: String,
        args: Vec<String>,
        env: Vec<String>,
        timeout: Option<i64>,
    }

    struct IntelRdt {
        #[serde(rename = "closID")]
        clos_id: String,
        l3_cache_schema: String,
        mem_bw_schema: String,
        schemata: Vec<String>,
        enable_monitoring: bool,
    }

    struct NetDevice {
        host_interface_name: String,
        name: String,
    }
}

impl Spec {
    /// Reads and validates a spec in YAML or JSON. The error gives the line and the cause.
    pub fn parse(text: &str) -> Result<Self, String> {
        let spec = Self::parse_unchecked(text)?;
        spec.validate().map_err(|fault| fault.describe(text))?;
        Ok(spec)
    }

    /// The common edits, and then each device's.
    pub fn edits(&self) -> impl Iterator<Item = &ContainerEdits> {
        let of_devices = self.devices.iter().map(|device| &device.container_edits);
        std::iter::once(&self.container_edits).chain(of_devices)
    }

    fn parse_unchecked(text: &str) -> Result<Self, String> {
        if !text.trim_start().starts_with('{') {
            return Self::parse_yaml(text);
        }
        // A value takes tens of times more memory than its text, so their number is limited.
        let is_mark = |byte: &u8| b"{}[],:".contains(byte);
        if text.len() > MAX_JSON_MARKS && text.bytes().filter(is_mark).count() > MAX_JSON_MARKS {
            return Err(format!(
                "it has more than {MAX_JSON_MARKS} brackets, commas and colons; split it into several files"
            ));
        }
        // The reference implementation reads JSON as YAML too, comments and all. serde_json is
        // many times faster where it applies.
        serde_json::from_str(text)
            .or_else(|error| Self::parse_yaml(text).map_err(|_| error.to_string()))
    }

    fn parse_yaml(text: &str) -> Result<Self, String> {
        let options = serde_saphyr::options! {
            legacy_octal_numbers: true,
            emit_comments: false,
            with_snippet: false,
            // One anchor for the options of every mount is ordinary. Expansion has its own limit.
            budget: serde_saphyr::budget! { enforce_alias_anchor_ratio: false },
        };
        match serde_saphyr::iter_from_str_with_options(text, options).next() {
            Some(first_document) => first_document.map_err(|error| match error.location() {
                Some(at) => format!("{error}: {}", quoted_line(text, at.line() as usize)),
                None => error.to_string(),
            }),
            None => Err("the file is empty".to_owned()),
        }
    }
}

impl DeviceNode {
    /// Where the node is on the host.
    pub fn source(&self) -> &str {
        if self.host_path.is_empty() {
            &self.path
        } else {
            &self.host_path
        }
    }
}

impl ContainerEdits {
    /// Adds the variables, nodes, hooks, mounts and groups of `other` that are not here yet.
    pub(crate) fn absorb(&mut self, other: &Self) {
        fn add<T: Clone, K: PartialEq + ?Sized>(own: &mut Vec<T>, other: &[T], key: fn(&T) -> &K) {
            for item in other {
                if own.iter().all(|known| key(known) != key(item)) {
                    own.push(item.clone());
                }
            }
        }
        add(&mut self.env, &other.env, |it| it);
        add(&mut self.device_nodes, &other.device_nodes, |it| &it.path);
        add(&mut self.hooks, &other.hooks, |it| it);
        add(&mut self.mounts, &other.mounts, |it| &it.container_path);
        add(&mut self.additional_gids, &other.additional_gids, |it| it);
    }
}

impl Mount {
    /// A private bind that gives no privilege. `restriction` is one more option, such as `ro`.
    pub(crate) fn restricted(source: &Path, destination: &Path, restriction: &str) -> Self {
        let options = [restriction, "nosuid", "nodev", "rbind", "rprivate"];
        Self {
            host_path: source.display().to_string(),
            container_path: destination.display().to_string(),
            options: options.map(String::from).into(),
            mount_type: String::new(),
        }
    }

    pub fn is_bind(&self) -> bool {
        is_bind(&self.mount_type, self.options.iter().map(String::as_str))
    }
}

pub(crate) fn is_bind<'a>(mount_type: &str, mut options: impl Iterator<Item = &'a str>) -> bool {
    mount_type == "bind" || options.any(|option| matches!(option, "bind" | "rbind"))
}

fn or_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
