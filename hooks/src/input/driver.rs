//! The names of the driver's files.

use std::path::Path;

/// The driver's parameters, at the same path on the host and in a container.
pub const PARAMS_PATH: &str = "/proc/driver/nvidia/params";

const GRAPHICS_FOLDERS: [&str; 11] = [
    "dri", "egl", "gbm", "glvnd", "vdpau", "vulkan", "vulkansc", "wine", "X11", "xorg",
    // The toolkit finds OpenCL's vendor file along with the graphics files.
    "OpenCL",
];
/// Each is the start of a name.
const GRAPHICS_FILES: [&str; 28] = [
    "libEGL",
    "libGL",
    "libOpenGL",
    "libglx",
    "libvdpau",
    "libnvoptix",
    "nvoptix",
    "libnvidia-allocator",
    "libnvidia-cbl",
    "libnvidia-egl",
    "libnvidia-fbc",
    "libnvidia-gl",
    "libnvidia-gtk",
    "libnvidia-ifr",
    "libnvidia-ngx",
    "libnvidia-present",
    "libnvidia-rtcore",
    "libnvidia-tls",
    "libnvidia-vksc",
    "libnvidia-vulkan",
    "libnvidia-wayland",
    "nvidia-application-profiles",
    "nvidia-drm",
    "nvidia-modeset",
    "nvidia.icd",
    "nvidia_drv",
    "nvidia_icd",
    "nvidia_layers",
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
    GRAPHICS_FILES.iter().any(|start| name.starts_with(start))
        || path.split('/').any(|part| GRAPHICS_FOLDERS.contains(&part))
}
