//! Tells the driver's graphics files from the rest. A container starts without them if it must.

use std::path::Path;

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

pub fn only_graphics_needs(path: &Path) -> bool {
    let path = path.to_string_lossy();
    let name = path.rsplit('/').next().unwrap_or_default();
    NAME_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || DIRECTORIES.iter().any(|directory| path.contains(directory))
}
