//! The shim's own threads and children, and the system calls that need `unsafe`.

pub mod caller;
mod calls;
pub mod program;
pub mod reaper;

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

pub use calls::*;

/// Where the shims of a node keep what need not outlive a reboot.
pub fn run_directory() -> std::io::Result<&'static Path> {
    let path = Path::new("/run/cdi-shim");
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    Ok(path)
}
