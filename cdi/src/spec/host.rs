//! Device nodes as the host has them now. A spec's numbers can be out of date: `nvidia-uvm` gets
//! its major number each time that its module loads.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use nix::sys::stat::{major, minor};
use oci_spec::runtime::LinuxDeviceType;
use serde_json::Value;

use super::DeviceNode;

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

    pub(crate) fn oci_type(self) -> LinuxDeviceType {
        match self.class {
            'b' => LinuxDeviceType::B,
            'p' => LinuxDeviceType::P,
            _ => LinuxDeviceType::C,
        }
    }
}

pub(crate) struct HostNode {
    pub number: DeviceNumber,
    /// Absent if the spec describes the node in full and the host has none like it.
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
        found.or_else(|cause| match declared {
            Some(number) if number.major != 0 || number.class == 'p' => {
                Ok(Self { number, mode: None })
            }
            _ => Err(cause),
        })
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
        Ok(Self { number, mode })
    }
}

/// The device that a spec's node would give the container.
pub fn host_number(node: &DeviceNode) -> Option<DeviceNumber> {
    HostNode::of(node).ok().map(|found| found.number)
}
