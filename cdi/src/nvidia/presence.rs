//! Whether this node has NVIDIA's driver, or will get it.

use std::fs;
use std::path::Path;

use crate::files;

/// A loaded driver leaves one of these, on a PC, on Tegra or under WSL.
const LOADED: [&str; 4] = [
    "dev/nvidiactl",
    "proc/driver/nvidia/version",
    "dev/nvmap",
    "usr/lib/wsl/lib/libcuda.so.1",
];
/// The folder in which Mokka stages its stand-in for the driver.
pub(super) const MOKKA: &str = "var/lib/nvml-mock";
const PCI_DEVICES: &str = "sys/bus/pci/devices";

/// Whether a real driver is loaded on the machine under `root`. Mokka keeps its nodes elsewhere.
pub fn has_driver(root: &Path) -> bool {
    LOADED.iter().any(|path| root.join(path).exists())
}

/// Whether a driver, real or Mokka's, is there or can be waited for.
pub fn expects_driver(root: &Path) -> bool {
    has_driver(root)
        || root.join(MOKKA).exists()
        || (files::entries(&root.join(PCI_DEVICES)).iter()).any(|device| is_gpu(device))
}

/// NVIDIA also makes bridges and sound devices. Class 3 holds the display and 3D controllers.
fn is_gpu(device: &Path) -> bool {
    let begins =
        |name, start| fs::read_to_string(device.join(name)).is_ok_and(|it| it.starts_with(start));
    begins("vendor", "0x10de") && begins("class", "0x03")
}
