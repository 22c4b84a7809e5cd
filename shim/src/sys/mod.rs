//! The shim's own threads and children, and the system calls that need `unsafe`.

pub mod caller;
mod calls;
pub mod chores;
mod clone;
mod device_filter;
pub mod program;
pub mod reaper;

use std::fs::DirBuilder;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

pub use calls::*;
pub use clone::*;
pub use device_filter::deny_all_devices;

/// Where the shims of a node keep what need not outlive a reboot.
pub fn run_directory() -> std::io::Result<&'static Path> {
    let path = Path::new("/run/cdi-shim");
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    Ok(path)
}

/// A path by which the shim, or a child of it, can open what `descriptor` refers to.
pub fn path_of(descriptor: BorrowedFd) -> String {
    format!("/proc/{}/fd/{}", std::process::id(), descriptor.as_raw_fd())
}
