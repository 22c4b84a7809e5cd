//! Notices that GPUs were repartitioned after their spec was written.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::files;
use crate::spec::Spec;

/// The driver lists every live MIG instance here.
pub(crate) const CAPABILITIES: &str = "/proc/driver/nvidia/capabilities";

/// Whether the spec's MIG slices are not those that the driver has. A destroyed slice can leave
/// its device nodes behind, so their presence proves nothing.
pub(crate) fn layout_changed(spec: &Spec, capabilities: &Path) -> bool {
    let gpus = numbered(capabilities, "gpu");
    let mut live = BTreeSet::new();
    for instance in gpus.iter().flat_map(|gpu| numbered(&gpu.join("mig"), "gi")) {
        // A GPU instance is no device until it has a compute instance.
        for compute in numbered(&instance, "ci") {
            live.extend([minor(&instance), minor(&compute)].into_iter().flatten());
        }
    }
    let devices = spec.devices.iter();
    let nodes = devices.flat_map(|device| &device.container_edits.device_nodes);
    let minors = nodes.filter_map(|node| node.path.strip_prefix("/dev/nvidia-caps/nvidia-cap"));
    !gpus.is_empty() && live != minors.filter_map(|minor| minor.parse().ok()).collect()
}

fn numbered(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let mut paths = files::entries(folder);
    paths.retain(|path| {
        let name = path.file_name().and_then(|name| name.to_str());
        name.is_some_and(|name| name.starts_with(prefix))
    });
    paths
}

fn minor(instance: &Path) -> Option<u32> {
    let access = fs::read_to_string(instance.join("access")).ok()?;
    let mut lines = access.lines();
    let minor = lines.find_map(|line| line.strip_prefix("DeviceFileMinor:"))?;
    minor.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spec(nodes: &str) -> Spec {
        let device = format!("{{name: a, containerEdits: {{deviceNodes: [{nodes}]}}}}");
        Spec::parse(&format!(
            "cdiVersion: 0.3.0\nkind: a/b\ndevices: [{device}]"
        ))
        .unwrap()
    }

    #[test]
    fn follows_the_driver_s_instances() {
        let root = tempfile::tempdir().unwrap();
        let whole = spec("{path: /dev/nvidia0}");
        let sliced =
            spec("{path: /dev/nvidia-caps/nvidia-cap12}, {path: /dev/nvidia-caps/nvidia-cap13}");
        let changed = || [&whole, &sliced].map(|spec| layout_changed(spec, root.path()));
        let create = |instance: &str, minor: u32| {
            let folder = root.path().join("gpu0/mig").join(instance);
            fs::create_dir_all(&folder).unwrap();
            let access = format!("DeviceFileMinor: {minor}\nDeviceFileMode: 292\n");
            fs::write(folder.join("access"), access).unwrap();
        };
        assert_eq!(changed(), [false, false], "no driver, no opinion");
        create("gi1", 12);
        assert_eq!(changed(), [false, true]);
        create("gi1/ci0", 13);
        assert_eq!(changed(), [true, false]);
        create("gi1/ci1", 14);
        assert_eq!(changed(), [true, true]);
    }
}
