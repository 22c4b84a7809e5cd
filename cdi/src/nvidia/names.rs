//! The names that NVIDIA's tools give to kinds and devices.

use crate::spec::name::{ALL, NONE, is_uuid};

/// The kind that the toolkit generates afresh for each container. The node's spec serves it here.
pub(crate) const GENERATED_KIND: &str = "runtime.nvidia.com/gpu";

/// A GPU's index such as `0`, or a MIG slice's such as `0:1`.
pub fn is_index(name: &str) -> bool {
    name.splitn(2, ':').all(|part| part.parse::<u32>().is_ok())
}

/// Whether a spec that is generated afresh could have a device of this name.
pub(crate) fn is_generated(name: &str) -> bool {
    let typed = name.strip_prefix("gpu").or(name.strip_prefix("mig"));
    matches!(name, ALL | NONE) || is_uuid(name) || is_index(typed.unwrap_or(name))
}

/// Whether a kind or a Kubernetes resource lies in NVIDIA's domain.
pub(crate) fn is_nvidia(kind: &str) -> bool {
    let vendor = kind.split_once('/').map_or("", |(vendor, _)| vendor);
    vendor == "nvidia.com" || vendor.ends_with(".nvidia.com")
}

/// Whether a path is a GPU's own node, such as `/dev/nvidia0`.
pub(crate) fn is_gpu_path(path: &str) -> bool {
    let name = path.strip_prefix("/dev/");
    name.is_some_and(|name| hooks::input::is_gpu_node(name.as_bytes()))
}
