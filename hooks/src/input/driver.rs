//! The names of the driver's files.

use std::path::Path;

/// The driver's parameters, at the same path on the host and in a container.
pub const PARAMS_PATH: &str = "/proc/driver/nvidia/params";

const DIRECTORIES: [&str; 10] = [
    "/dev/dri",
    "/vulkan/",
    "/vulkansc/",
    "/glvnd/",
    "/egl/",
    "/gbm/",
    "/X11/",
    "/xorg/",
    "/vdpau/",
    // The toolkit finds OpenCL's vendor file along with the graphics files.
    "/OpenCL/",
];
const NAME_PREFIXES: [&str; 14] = [
    "libGL",
    "libEGL",
    "libglx",
    "libvdpau",
    "libnvoptix",
    "nvoptix",
    "libnvidia-gl",
    "libnvidia-egl",
    "libnvidia-allocator",
    "libnvidia-fbc",
    "libnvidia-rtcore",
    "libnvidia-vksc",
    "libnvidia-vulkan",
    "libnvidia-wayland",
];

/// Whether a name in `/dev` is `nvidia` and a number.
pub fn is_gpu_node(name: &[u8]) -> bool {
    name.strip_prefix(b"nvidia")
        .is_some_and(|rest| !rest.is_empty() && rest.iter().all(u8::is_ascii_digit))
}

/// Whether a compute workload can do without this file. A container starts without it if it must.
pub fn only_graphics_needs(path: &Path) -> bool {
    let path = path.to_string_lossy();
    let name = path.rsplit('/').next().unwrap_or_default();
    NAME_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || DIRECTORIES.iter().any(|directory| path.contains(directory))
}
