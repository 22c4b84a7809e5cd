//! The device that a spec's node stands for on this host.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::{fmt, fs};

use nix::sys::stat::{major, minor};
use oci_spec::runtime::LinuxDeviceType;
use serde_json::Value;

use super::DeviceNode;
use crate::files;

/// What a device is to the kernel, whatever its path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DeviceNumber {
    /// `b`, `c` or `p`.
    pub class: char,
    pub major: i64,
    pub minor: i64,
}

impl DeviceNumber {
    fn new(node_type: &str, major: i64, minor: i64) -> Option<Self> {
        let class = match node_type {
            "b" => 'b',
            "c" | "u" => 'c',
            "p" => 'p',
            _ => return None,
        };
        Some(Self {
            class,
            major,
            minor,
        })
    }

    /// Of an OCI device or cgroup rule. A rule with a wildcard has none.
    pub(crate) fn of(entry: &Value) -> Option<Self> {
        let (major, minor) = (entry["major"].as_i64()?, entry["minor"].as_i64()?);
        Self::new(entry["type"].as_str()?, major, minor)
    }

    /// Whether the kernel hands this major number out each time that a module loads.
    fn has_dynamic_major(self) -> bool {
        matches!(self.major, 234..=254 | 384..=511)
    }

    /// The same for the minor numbers of miscellaneous devices and of extended block devices.
    fn has_dynamic_minor(self) -> bool {
        matches!((self.class, self.major, self.minor), ('c', 10, ..128 | 256..) | ('b', 259, _))
    }

    pub(crate) fn oci_type(self) -> LinuxDeviceType {
        match self.class {
            'b' => LinuxDeviceType::B,
            'p' => LinuxDeviceType::P,
            _ => LinuxDeviceType::C,
        }
    }
}

impl fmt::Display for DeviceNumber {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}", self.major, self.minor)
    }
}

pub(crate) struct HostNode {
    pub number: DeviceNumber,
    /// What the host has at the node's source, if that is a node of the same type.
    pub at_source: Option<DeviceNumber>,
    pub mode: Option<u32>,
}

impl HostNode {
    /// The error says what is wrong with the node's source.
    pub fn of(node: &DeviceNode) -> Result<Self, String> {
        let declared = DeviceNumber::new(&node.node_type, node.major, node.minor);
        let found = Self::at(node.source()).and_then(|found| match declared {
            Some(declared) if declared.class != found.number.class => Err(format!(
                "it has type {}, not {}",
                found.number.class, node.node_type
            )),
            _ => Ok(found),
        });
        match (found, declared) {
            (Ok(found), _) => Ok(Self {
                number: chosen_number(node, found.number),
                ..found
            }),
            (Err(_), Some(number)) if number.major != 0 || number.class == 'p' => Ok(Self {
                number,
                at_source: None,
                mode: None,
            }),
            (Err(cause), _) => Err(cause),
        }
    }

    /// A path at which the host has this very device: the source, or a node beside it.
    pub fn path(&self, node: &DeviceNode) -> Option<String> {
        if self.at_source == Some(self.number) {
            return Some(node.source().to_owned());
        }
        let beside = files::entries(Path::new(node.source()).parent()?).into_iter();
        let mut paths = beside
            .filter(|it| !it.is_symlink())
            .filter_map(|it| it.into_os_string().into_string().ok());
        paths.find(|path| Self::at(path).is_ok_and(|it| it.number == self.number))
    }

    fn at(path: &str) -> Result<Self, String> {
        let metadata = fs::metadata(path).map_err(|error| error.to_string())?;
        let class = match metadata.file_type() {
            found if found.is_char_device() => 'c',
            found if found.is_block_device() => 'b',
            found if found.is_fifo() => 'p',
            _ => return Err("it is not a device node".into()),
        };
        let number = DeviceNumber {
            class,
            major: major(metadata.rdev()) as i64,
            minor: minor(metadata.rdev()) as i64,
        };
        let mode = Some(metadata.mode() & 0o7777);
        Ok(Self {
            number,
            at_source: Some(number),
            mode,
        })
    }
}

/// A spec's numbers count, as they do for containerd: they may put another GPU at this path. The
/// exception is a number that the kernel hands out anew, such as the major of `nvidia-uvm`.
fn chosen_number(node: &DeviceNode, host: DeviceNumber) -> DeviceNumber {
    let (major, minor) = (node.major, node.minor);
    let spec = DeviceNumber {
        major,
        minor,
        ..host
    };
    let names_source = !node.host_path.is_empty();
    let is_outdated = match major == host.major {
        true => spec.has_dynamic_minor() && host.has_dynamic_minor(),
        false => names_source && spec.has_dynamic_major(),
    };
    if major == 0 || is_outdated {
        host
    } else if host.has_dynamic_major() && (spec.has_dynamic_major() || minor == host.minor) {
        DeviceNumber { minor, ..host }
    } else {
        spec
    }
}

/// The device that a spec's node would give the container.
pub fn host_number(node: &DeviceNode) -> Option<DeviceNumber> {
    HostNode::of(node).ok().map(|found| found.number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_numbers_that_the_kernel_hands_out_follow_the_host() {
        for (spec, host_path, host, expected) in [
            ((0, 0), "", (195, 3), (195, 3)),
            ((195, 2), "", (195, 0), (195, 2)),
            ((195, 0), "/dev/nvidia1", (195, 1), (195, 0)),
            ((226, 129), "", (226, 128), (226, 129)),
            ((1, 3), "", (195, 3), (1, 3)),
            ((1, 3), "", (510, 0), (1, 3)),
            ((510, 0), "", (508, 0), (508, 0)),
            ((510, 1), "/dev/nvidia-uvm-tools", (236, 1), (236, 1)),
            ((300, 0), "", (508, 0), (508, 0)),
            // Another MIG slice's capability at this path, with a major that is or is not stale.
            ((238, 21), "", (238, 12), (238, 21)),
            ((236, 21), "", (238, 12), (238, 21)),
            ((10, 58), "", (10, 121), (10, 121)),
            ((10, 200), "", (10, 229), (10, 200)),
        ] {
            let node = DeviceNode {
                major: spec.0,
                minor: spec.1,
                host_path: host_path.into(),
                ..DeviceNode::default()
            };
            let chosen = chosen_number(&node, DeviceNumber::new("c", host.0, host.1).unwrap());
            assert_eq!(
                (chosen.major, chosen.minor),
                expected,
                "{spec:?} on {host:?}"
            );
        }
    }
}
