//! The config that containerd's CRI plugin writes for an ordinary sandbox. Any other field, such as
//! a hook, a device, a limit or a security label, makes it fail to load.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Config<'a> {
    #[serde(rename = "ociVersion")]
    _version: IgnoredAny,
    #[serde(borrow)]
    pub process: Process<'a>,
    pub root: Root<'a>,
    #[serde(default)]
    pub hostname: &'a str,
    #[serde(default)]
    pub mounts: Vec<Mount<'a>>,
    pub annotations: BTreeMap<&'a str, IgnoredAny>,
    pub linux: Linux<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Process<'a> {
    #[serde(default)]
    pub terminal: bool,
    pub user: User,
    pub args: Vec<&'a str>,
    #[serde(default)]
    pub env: Vec<&'a str>,
    pub cwd: &'a str,
    pub capabilities: Capabilities<'a>,
    #[serde(default)]
    pub no_new_privileges: bool,
    pub oom_score_adj: Option<i32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    #[serde(default)]
    pub additional_gids: Vec<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Capabilities<'a> {
    #[serde(borrow)]
    pub bounding: Vec<&'a str>,
    pub effective: Vec<&'a str>,
    pub permitted: Vec<&'a str>,
    pub inheritable: Vec<&'a str>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Root<'a> {
    pub path: &'a str,
    #[serde(default)]
    pub readonly: bool,
}

/// The holder makes no mount, so only the place of each matters.
#[derive(Deserialize)]
pub struct Mount<'a> {
    pub destination: &'a str,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Linux<'a> {
    #[serde(default, borrow)]
    pub sysctl: BTreeMap<&'a str, &'a str>,
    pub resources: Resources,
    pub namespaces: Vec<Namespace<'a>>,
    pub seccomp: Option<Seccomp<'a>>,
    #[serde(rename = "cgroupsPath")]
    _cgroups_path: Option<IgnoredAny>,
    #[serde(rename = "maskedPaths")]
    _masked_paths: Option<IgnoredAny>,
    #[serde(rename = "readonlyPaths")]
    _readonly_paths: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Resources {
    pub devices: Vec<DeviceRule>,
    pub cpu: Cpu,
}

#[derive(Deserialize)]
pub struct DeviceRule {
    pub allow: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cpu {
    pub shares: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Namespace<'a> {
    #[serde(rename = "type")]
    pub kind: &'a str,
    #[serde(default)]
    pub path: &'a str,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Seccomp<'a> {
    pub default_action: &'a str,
    #[serde(default, borrow)]
    pub syscalls: Vec<SyscallRule<'a>>,
    #[serde(rename = "defaultErrnoRet")]
    _default_errno: Option<IgnoredAny>,
    #[serde(rename = "architectures")]
    _architectures: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SyscallRule<'a> {
    #[serde(borrow)]
    pub names: Vec<&'a str>,
    pub action: &'a str,
    #[serde(default)]
    pub args: Vec<IgnoredAny>,
    #[serde(rename = "errnoRet")]
    _errno: Option<IgnoredAny>,
}
