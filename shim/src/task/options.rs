//! A handler's runtime options, from each of the three messages that can carry them.

use anyhow::{Context, Result};
use prost::Message as _;
use serde::{Deserialize, Serialize};

use crate::task::message::{self, Any};

/// Serialises as the stock shim's `options.json`, so either shim can clean up after the other.
/// The aliases are the keys of containerd's TOML, in lower case.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    #[serde(alias = "nopivotroot")]
    pub no_pivot_root: bool,
    #[serde(alias = "nonewkeyring")]
    pub no_new_keyring: bool,
    #[serde(alias = "shimcgroup")]
    pub shim_cgroup: String,
    #[serde(alias = "iouid")]
    pub io_uid: u32,
    #[serde(alias = "iogid")]
    pub io_gid: u32,
    #[serde(alias = "binaryname")]
    pub binary_name: String,
    pub root: String,
    /// `None` where the client had no way to say.
    #[serde(alias = "systemdcgroup", skip_serializing_if = "Option::is_none")]
    pub systemd_cgroup: Option<bool>,
    #[serde(alias = "criuworkpath")]
    pub criu_work_path: String,
}

/// `runtimeoptions.v1.Options`: what a handler with a runtime type of its own is sent.
#[derive(prost::Message)]
struct TomlOptions {
    #[prost(string, tag = "2")]
    config_path: String,
    #[prost(string, tag = "3")]
    config_body: String,
}

/// `containerd.linux.runc.CreateOptions`: what 1.x clients send to a type that they do not know.
#[derive(prost::Message)]
struct CreateOptions {
    #[prost(bool, tag = "1")]
    no_pivot_root: bool,
    #[prost(bool, tag = "8")]
    no_new_keyring: bool,
    #[prost(string, tag = "9")]
    shim_cgroup: String,
    #[prost(uint32, tag = "10")]
    io_uid: u32,
    #[prost(uint32, tag = "11")]
    io_gid: u32,
    #[prost(string, tag = "12")]
    criu_work_path: String,
}

impl Options {
    pub fn uses_systemd(&self) -> bool {
        self.systemd_cgroup == Some(true)
    }

    /// Options meant for another runtime count as none.
    pub fn decode(any: Option<&Any>) -> Result<Self> {
        let Some(any) = any else {
            return Ok(Self::default());
        };
        if let Some(runc) = message::unpack(message::RUNC_PACKAGE, any)? {
            return Ok(Self::from_runc(runc));
        }
        match message::type_name(any) {
            "runtimeoptions.v1.Options" => Self::from_toml(TomlOptions::decode(&*any.value)?),
            "containerd.linux.runc.CreateOptions" => {
                Ok(Self::from_create(CreateOptions::decode(&*any.value)?))
            }
            _ => Ok(Self::default()),
        }
    }

    fn from_runc(options: containerd_shim::api::Options) -> Self {
        Self {
            no_pivot_root: options.no_pivot_root,
            no_new_keyring: options.no_new_keyring,
            shim_cgroup: options.shim_cgroup,
            io_uid: options.io_uid,
            io_gid: options.io_gid,
            binary_name: options.binary_name,
            root: options.root,
            systemd_cgroup: Some(options.systemd_cgroup),
            criu_work_path: options.criu_work_path,
        }
    }

    fn from_create(options: CreateOptions) -> Self {
        Self {
            no_pivot_root: options.no_pivot_root,
            no_new_keyring: options.no_new_keyring,
            shim_cgroup: options.shim_cgroup,
            io_uid: options.io_uid,
            io_gid: options.io_gid,
            criu_work_path: options.criu_work_path,
            ..Self::default()
        }
    }

    fn from_toml(options: TomlOptions) -> Result<Self> {
        let (origin, text) = match options.config_path.as_str() {
            "" => ("containerd's config", Ok(options.config_body)),
            path => (path, std::fs::read_to_string(path)),
        };
        let parse = || -> Result<Self> {
            let table: toml::Table = text?.parse()?;
            let table = table
                .into_iter()
                .map(|(key, value)| (key.to_lowercase(), value));
            Ok(toml::Table::from_iter(table).try_into()?)
        };
        parse().with_context(|| format!("read the runtime options in {origin}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(type_url: &str, value: Vec<u8>) -> Result<Options> {
        Options::decode(Some(&Any {
            type_url: type_url.into(),
            value,
            ..Any::default()
        }))
    }

    fn from_toml(body: &str) -> Result<Options> {
        let options = TomlOptions {
            config_body: body.into(),
            ..TomlOptions::default()
        };
        decode(
            "type.googleapis.com/runtimeoptions.v1.Options",
            options.encode_to_vec(),
        )
    }

    #[test]
    fn toml_is_read_as_people_save_it() {
        let options = from_toml("\u{feff}BinaryName = 'crun'\r\nsystemdCgroup = true # why\r\n");
        let options = options.unwrap();
        assert_eq!(
            (&*options.binary_name, options.systemd_cgroup),
            ("crun", Some(true))
        );
    }

    #[test]
    fn a_wrong_type_names_the_key() {
        let error = format!("{:#}", from_toml("SystemdCgroup = 'yes'").unwrap_err());
        assert!(
            error.contains("systemdcgroup") && error.contains("boolean"),
            "{error}"
        );
    }

    #[test]
    fn the_type_is_checked_before_decoding() {
        let old = CreateOptions {
            io_uid: 5,
            ..CreateOptions::default()
        }
        .encode_to_vec();
        assert_eq!(
            decode("containerd.linux.runc.CreateOptions", old.clone())
                .unwrap()
                .io_uid,
            5
        );
        assert_eq!(
            decode("containerd.runhcs.v1.Options", old).unwrap(),
            Options::default()
        );
    }

    #[test]
    fn reads_the_stock_shims_file() {
        let options: Options =
            serde_json::from_str(r#"{"root":"/r","task_api_version":3}"#).unwrap();
        assert_eq!(
            options,
            Options {
                root: "/r".into(),
                ..Options::default()
            }
        );
    }
}
