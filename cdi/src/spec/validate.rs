//! The rules that a spec must keep beyond its schema.

use std::collections::HashSet;
use std::iter;

use super::{ContainerEdits, Device, DeviceNode, Hook, IntelRdt, Mount, NetDevice, Spec};
use crate::error::quoted;
use crate::name;

type Checked = Result<(), String>;

/// Every released version, oldest first.
const VERSIONS: [&str; 10] = [
    "0.1.0", "0.2.0", "0.3.0", "0.4.0", "0.5.0", "0.6.0", "0.7.0", "0.8.0", "1.0.0", "1.1.0",
];

const HOOK_NAMES: [&str; 6] = [
    "prestart",
    "createRuntime",
    "createContainer",
    "startContainer",
    "poststart",
    "poststop",
];

macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(format!($($message)+));
        }
    };
}

impl Spec {
    pub(super) fn validate(&self) -> Checked {
        let version = self.cdi_version.strip_prefix('v');
        let version = version.unwrap_or(&self.cdi_version);
        ensure!(
            VERSIONS.contains(&version),
            "cdiVersion {} is not one of {}",
            quoted(&self.cdi_version),
            VERSIONS[2..].join(", ")
        );
        ensure!(
            name::is_kind(&self.kind),
            "kind {} is not of the form vendor.com/class",
            quoted(&self.kind)
        );
        ensure!(!self.devices.is_empty(), "the spec has no devices");
        if let Some(name) = repeated(self.devices.iter().map(|device| &device.name)) {
            return Err(format!("device {} is defined twice", quoted(name)));
        }
        let (needed, feature) = self.needed_version();
        // Every part of every version is one digit, so they sort as text.
        ensure!(
            version >= needed,
            "cdiVersion {version} is too low: {feature} needs {needed}"
        );
        Ok(())
    }

    /// The lowest version that has everything in this spec, and what decides it.
    pub(crate) fn needed_version(&self) -> (&'static str, &'static str) {
        let any_device = |has: fn(&Device) -> bool| self.devices.iter().any(has);
        let any_edits = |has: fn(&ContainerEdits) -> bool| {
            let of_devices = self.devices.iter().map(|device| &device.container_edits);
            iter::once(&self.container_edits).chain(of_devices).any(has)
        };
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
    pub(super) fn validate(&self) -> Checked {
        ensure!(
            name::is_device_name(&self.name),
            "device name {} must be letters and digits, with _ - . or : between them",
            quoted(&self.name)
        );
        ensure!(
            self.container_edits != ContainerEdits::default(),
            "device {} has no containerEdits",
            quoted(&self.name)
        );
        Ok(())
    }
}

impl ContainerEdits {
    pub(super) fn validate(&self) -> Checked {
        let interfaces = self.net_devices.iter();
        let twice = repeated(interfaces.clone().map(|it| &it.host_interface_name))
            .or_else(|| repeated(interfaces.map(|it| &it.name)));
        if let Some(name) = twice {
            return Err(format!("netDevices has {} twice", quoted(name)));
        }
        validate_env(&self.env)
    }
}

impl DeviceNode {
    pub(super) fn validate(&self) -> Checked {
        ensure!(!self.path.is_empty(), "a device node has no path");
        ensure!(
            matches!(&*self.node_type, "" | "b" | "c" | "u" | "p"),
            "device node {} has type {}, not b, c, u or p",
            quoted(&self.path),
            quoted(&self.node_type)
        );
        ensure!(
            self.permissions == "none" || self.permissions.chars().all(|it| "rwm".contains(it)),
            "device node {} has permissions {}, not none or letters from rwm",
            quoted(&self.path),
            quoted(&self.permissions)
        );
        // In a cgroup rule a negative number is a wildcard.
        ensure!(
            self.major >= 0 && self.minor >= 0,
            "device node {} has a negative major or minor",
            quoted(&self.path)
        );
        Ok(())
    }
}

impl Mount {
    pub(super) fn validate(&self) -> Checked {
        ensure!(
            !self.host_path.is_empty() && !self.container_path.is_empty(),
            "the mount of {} at {} needs both hostPath and containerPath",
            quoted(&self.host_path),
            quoted(&self.container_path)
        );
        Ok(())
    }
}

impl Hook {
    pub(super) fn validate(&self) -> Checked {
        ensure!(
            HOOK_NAMES.contains(&&*self.hook_name),
            "hookName {} is not one of {}",
            quoted(&self.hook_name),
            HOOK_NAMES.join(", ")
        );
        ensure!(
            !self.path.is_empty(),
            "a {} hook has no path",
            self.hook_name
        );
        validate_env(&self.env)
    }
}

impl IntelRdt {
    pub(super) fn validate(&self) -> Checked {
        let id = &*self.clos_id;
        let is_file_name = id.len() < 4096 && !id.contains(['/', '\n']) && id != "." && id != "..";
        ensure!(
            id == "/" || is_file_name,
            "closID {} is neither / nor a file name",
            quoted(id)
        );
        Ok(())
    }
}

impl NetDevice {
    pub(super) fn validate(&self) -> Checked {
        ensure!(
            !self.host_interface_name.is_empty() && !self.name.is_empty(),
            "a net device needs both hostInterfaceName and name"
        );
        Ok(())
    }
}

fn validate_env(entries: &[String]) -> Checked {
    for entry in entries {
        ensure!(
            entry.find('=').is_some_and(|at| at > 0),
            "env entry {} is not of the form NAME=value",
            quoted(entry)
        );
    }
    Ok(())
}

fn repeated<'a>(mut names: impl Iterator<Item = &'a String>) -> Option<&'a String> {
    let mut seen = HashSet::new();
    names.find(|name| !seen.insert(*name))
}
