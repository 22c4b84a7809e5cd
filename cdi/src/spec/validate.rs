//! The rules that a spec must keep beyond its schema.

use std::collections::HashSet;

use super::fault::Fault;
use super::{ContainerEdits, Device, DeviceNode, Hook, IntelRdt, Mount, NetDevice, Spec};
use crate::error::quoted;
use crate::spec::name;

type Checked = Result<(), Fault>;

/// Every released version, oldest first.
const VERSIONS: [&str; 10] = [
    "0.1.0", "0.2.0", "0.3.0", "0.4.0", "0.5.0", "0.6.0", "0.7.0", "0.8.0", "1.0.0", "1.1.0",
];

/// The stages of hooks, in the order in which they run.
pub(crate) const STAGES: [&str; 6] = [
    "prestart",
    "createRuntime",
    "createContainer",
    "startContainer",
    "poststart",
    "poststop",
];

macro_rules! ensure {
    ($field:expr, $condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(Fault::new($field, format!($($message)+)));
        }
    };
}

impl Spec {
    pub(super) fn validate(&self) -> Checked {
        let version = self.cdi_version.strip_prefix('v');
        let version = version.unwrap_or(&self.cdi_version);
        ensure!(
            "cdiVersion",
            VERSIONS.contains(&version),
            "cdiVersion {} is not one of {}",
            quoted(&self.cdi_version),
            VERSIONS[2..].join(", ")
        );
        ensure!(
            "kind",
            name::is_kind(&self.kind),
            "kind {} is not of the form vendor.com/class",
            quoted(&self.kind)
        );
        ensure!(
            "devices",
            !self.devices.is_empty(),
            "the spec has no devices"
        );
        each("devices", &self.devices, Device::validate)?;
        distinct("devices", &self.devices, |device| &device.name)?;
        self.container_edits.validate()?;
        let (needed, feature) = self.needed_version();
        // Every part of every version is one digit, so they sort as text.
        ensure!(
            "cdiVersion",
            version >= needed,
            "cdiVersion {version} is too low: {feature} needs {needed}"
        );
        Ok(())
    }

    /// The lowest version that has everything in this spec, and what decides it.
    pub(crate) fn needed_version(&self) -> (&'static str, &'static str) {
        let any_device = |has: fn(&Device) -> bool| self.devices.iter().any(has);
        let any_edits = |has: fn(&ContainerEdits) -> bool| self.edits().any(has);
        let class = self.kind.rsplit('/').next().unwrap_or_default();
        if any_edits(|edits| !edits.net_devices.is_empty()) {
            ("1.1.0", "netDevices")
        } else if any_edits(|edits| {
            let mut rdt = edits.intel_rdt.iter();
            rdt.any(|rdt| rdt.enable_monitoring || !rdt.schemata.is_empty())
        }) {
            ("1.1.0", "intelRdt's schemata or enableMonitoring")
        } else if any_edits(|edits| edits.intel_rdt.is_some()) {
            ("0.7.0", "intelRdt")
        } else if any_edits(|edits| !edits.additional_gids.is_empty()) {
            ("0.7.0", "additionalGids")
        } else if !self.annotations.is_empty() || any_device(|it| !it.annotations.is_empty()) {
            ("0.6.0", "an annotation")
        } else if class.contains('.') {
            ("0.6.0", "a dot in the class")
        } else if any_device(|it| it.name.starts_with(|first: char| first.is_ascii_digit())) {
            ("0.5.0", "a device name that starts with a digit")
        } else if any_edits(|edits| edits.device_nodes.iter().any(|it| !it.host_path.is_empty())) {
            ("0.5.0", "a device node's hostPath")
        } else if any_edits(|edits| edits.mounts.iter().any(|it| !it.mount_type.is_empty())) {
            ("0.4.0", "a mount's type")
        } else {
            ("0.3.0", "any spec")
        }
    }
}

impl Device {
    fn validate(&self) -> Checked {
        ensure!(
            "name",
            name::is_device_name(&self.name),
            "device name {} must be letters and digits, with _ - . or : between them",
            quoted(&self.name)
        );
        ensure!(
            "containerEdits",
            self.container_edits != ContainerEdits::default(),
            "device {} has no containerEdits",
            quoted(&self.name)
        );
        self.container_edits.validate()
    }
}

impl ContainerEdits {
    fn validate(&self) -> Checked {
        let interfaces = &self.net_devices;
        validate_env(&self.env)
            .and_then(|()| each("deviceNodes", &self.device_nodes, DeviceNode::validate))
            .and_then(|()| each("mounts", &self.mounts, Mount::validate))
            .and_then(|()| each("hooks", &self.hooks, Hook::validate))
            .and_then(|()| each("netDevices", interfaces, NetDevice::validate))
            .and_then(|()| distinct("netDevices", interfaces, |it| &it.host_interface_name))
            .and_then(|()| distinct("netDevices", interfaces, |it| &it.name))
            .and_then(|()| {
                let checked = self.intel_rdt.as_deref().map_or(Ok(()), IntelRdt::validate);
                checked.map_err(|fault| fault.within("intelRdt"))
            })
            .map_err(|fault| fault.within("containerEdits"))
    }
}

impl DeviceNode {
    fn validate(&self) -> Checked {
        ensure!("path", !self.path.is_empty(), "a device node has no path");
        ensure!(
            "type",
            matches!(&*self.node_type, "" | "b" | "c" | "u" | "p"),
            "device node {} has type {}, not b, c, u or p",
            quoted(&self.path),
            quoted(&self.node_type)
        );
        ensure!(
            "permissions",
            self.permissions == "none" || self.permissions.chars().all(|it| "rwm".contains(it)),
            "device node {} has permissions {}, not none or letters from rwm",
            quoted(&self.path),
            quoted(&self.permissions)
        );
        // In a cgroup rule a negative number is a wildcard.
        ensure!(
            if self.major < 0 { "major" } else { "minor" },
            self.major >= 0 && self.minor >= 0,
            "device node {} has a negative major or minor",
            quoted(&self.path)
        );
        Ok(())
    }
}

impl Mount {
    fn validate(&self) -> Checked {
        ensure!(
            "containerPath",
            !self.host_path.is_empty() && !self.container_path.is_empty(),
            "the mount of {} at {} needs both hostPath and containerPath",
            quoted(&self.host_path),
            quoted(&self.container_path)
        );
        Ok(())
    }
}

impl Hook {
    fn validate(&self) -> Checked {
        ensure!(
            "hookName",
            STAGES.contains(&&*self.hook_name),
            "hookName {} is not one of {}",
            quoted(&self.hook_name),
            STAGES.join(", ")
        );
        ensure!(
            "path",
            !self.path.is_empty(),
            "a {} hook has no path",
            self.hook_name
        );
        validate_env(&self.env)
    }
}

impl IntelRdt {
    fn validate(&self) -> Checked {
        let id = &*self.clos_id;
        let is_file_name = id.len() < 4096 && !id.contains(['/', '\n']) && id != "." && id != "..";
        ensure!(
            "closID",
            id == "/" || is_file_name,
            "closID {} is neither / nor a file name",
            quoted(id)
        );
        Ok(())
    }
}

impl NetDevice {
    fn validate(&self) -> Checked {
        ensure!(
            "name",
            !self.host_interface_name.is_empty() && !self.name.is_empty(),
            "a net device needs both hostInterfaceName and name"
        );
        Ok(())
    }
}

fn validate_env(entries: &[String]) -> Checked {
    each("env", entries, |entry| {
        ensure!(
            "",
            entry.find('=').is_some_and(|at| at > 0),
            "env entry {} is not of the form NAME=value",
            quoted(entry)
        );
        Ok(())
    })
}

fn distinct<T>(field: &str, items: &[T], name: fn(&T) -> &String) -> Checked {
    let mut seen = HashSet::with_capacity(items.len());
    each(field, items, |item| {
        let name = name(item);
        ensure!(
            "name",
            seen.insert(name),
            "{field} has {} twice",
            quoted(name)
        );
        Ok(())
    })
}

fn each<'a, T>(field: &str, items: &'a [T], mut check: impl FnMut(&'a T) -> Checked) -> Checked {
    let mut numbered = items.iter().enumerate();
    numbered.try_for_each(|(at, item)| check(item).map_err(|it| it.within(at).within(field)))
}
