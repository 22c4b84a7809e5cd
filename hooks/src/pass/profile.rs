//! `update-application-profile`: tells EGL and Vulkan which GPUs the container has.

use std::path::Path;

use anyhow::{Context, Result};
use nix::libc;
use nix::sys::stat::minor;

use crate::input::is_gpu_node;
use crate::pass::warnings::Warnings;
use crate::root::Root;

const PROFILE: &str = "/etc/nvidia/nvidia-application-profiles-rc.d/10-container.conf";

pub fn write(root: &Root, minors: Option<Vec<u64>>, warnings: &mut Warnings) -> Result<()> {
    let minors = minors
        .map_or_else(|| gpu_minors(root), Ok)
        .context("cannot list \"/dev\"")?;
    let mut mask = 0_u64;
    for minor in minors {
        match minor {
            ..64 => mask |= 1 << minor,
            _ => warnings.add(format!(
                "update-application-profile: EGL cannot be shown the GPU with minor {minor}"
            )),
        }
    }
    if mask == 0 {
        return Ok(());
    }
    // NVIDIA's dialect of JSON has hexadecimal numbers.
    let profile = format!(
        r#"{{"profiles":[{{"name":"_container_","settings":["EGLVisibleDGPUDevices",{mask:#x}]}}],"rules":[{{"pattern":[],"profile":"_container_"}}]}}"#
    );
    root.write(PROFILE, profile.as_bytes(), 0o444)
        .with_context(|| format!("cannot write {PROFILE:?}"))
}

fn gpu_minors(root: &Root) -> std::io::Result<Vec<u64>> {
    let dev = root.open_directory(Path::new("/dev"))?;
    // The listing's types are no guide: in a user namespace each node is mounted over a file.
    let nodes = root
        .list(&dev, is_gpu_node)?
        .into_iter()
        .filter_map(|(name, _)| dev.child(&name).ok());
    Ok(nodes
        .filter(|node| node.is(libc::S_IFCHR))
        .map(|node| minor(node.stat.st_rdev))
        .collect())
}
