//! Which program is the runtime.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::de::IgnoredAny;

use crate::sys::caller::Caller;
use crate::sys::program;

pub fn or_default(binary_name: &str) -> &str {
    if binary_name.is_empty() {
        "runc"
    } else {
        binary_name
    }
}

/// The path of the runtime that `BinaryName` means. A merge of containerd's config files can leave
/// NVIDIA's wrapper there, which would inject everything a second time.
pub fn locate(binary_name: &str, settings: &cdi::Settings) -> Result<String> {
    let name = or_default(binary_name);
    let path = if cdi::is_nvidia_wrapper(name) {
        settings.low_level_runtime()?
    } else {
        which::which(name).with_context(|| {
            format!(
                "the OCI runtime {name:?} is missing or not executable; \
                 install it, or correct BinaryName in containerd's config"
            )
        })?
    };
    path.into_os_string()
        .into_string()
        .map_err(|path| anyhow!("runtime path {path:?} is not UTF-8"))
}

pub fn command(program: &str) -> Command {
    let mut command = program::command(program);
    // runc would pass containerd's systemd notification socket on to the container.
    command.env_remove("NOTIFY_SOCKET");
    command
}

/// The runtime's feature document, if it is new enough to have one. Blocks.
pub fn features(program: &str) -> Option<Vec<u8>> {
    let mut command = command(program);
    command.arg("features");
    let output = program::output(command, &Caller::with_patience(Duration::from_secs(30))).ok()?;
    let is_json = serde_json::from_slice::<IgnoredAny>(&output.stdout).is_ok();
    (output.status.success() && is_json).then_some(output.stdout)
}
