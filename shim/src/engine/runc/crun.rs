//! Where crun differs from runc.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result};
use cdi::oci::Runtime;
use serde_json::{Map, Value};

/// The folder in which crun notes the properties that this node's systemd does not have.
const MISSING_PROPERTIES: &str = ".cache/systemd-missing-properties";

/// Whether its state folder is laid out as in the releases that we have read.
pub fn has_known_state(runtime: Runtime) -> bool {
    matches!(runtime, Runtime::Crun(1, 8..=29))
}

/// On cgroup v2 crun hands systemd a ready device filter as `BPFProgram`, and systemd detaches such
/// a filter at `daemon-reload`. Without that property crun lists the devices, and systemd keeps them.
pub fn keep_device_filters_on_reload(root: &Path) -> Result<()> {
    let folder = root.join(MISSING_PROPERTIES);
    let note = folder.join("BPFProgram");
    (DirBuilder::new().recursive(true).mode(0o700))
        .create(&folder)
        .and_then(|()| File::create(&note).map(drop))
        .with_context(|| format!("write {note:?}"))
}

/// An update carries containerd's own copy of the device rules, which lacks the plan's. runc ignores
/// them, but crun would take the container's GPU away.
pub fn without_device_rules(resources: &[u8]) -> Result<Vec<u8>> {
    let mut resources: Map<String, Value> =
        serde_json::from_slice(resources).context("read the update's resources")?;
    resources.remove("devices");
    Ok(serde_json::to_vec(&resources)?)
}
