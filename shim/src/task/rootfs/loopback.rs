//! Loop devices, for snapshotters that keep a root in a file.

use std::fs::File;

use anyhow::{Context, Result, bail};
use containerd_shim::mount::get_free_loop_dev;

use crate::sys;

const LOOP: &str = "loop";
const DIRECT_IO: &str = "direct-io";
/// These are for the device, and the file system would refuse them.
pub const OPTIONS: [&str; 2] = [LOOP, DIRECT_IO];
/// Another process can take a free device before we do.
const ATTEMPTS: u32 = 100;

/// Once dropped, it lasts only as long as a mount uses it.
pub struct LoopDevice {
    pub path: String,
    device: File,
}

impl LoopDevice {
    pub fn if_asked(file: &str, options: &[String]) -> Result<Option<Self>> {
        let has = |name: &str| options.iter().any(|option| option == name);
        let attach = || -> Result<Self> {
            let attached = Self::attach(file, !has("ro"))?;
            if has(DIRECT_IO) {
                sys::use_direct_io(&attached.device).context("turn on direct IO")?;
            }
            Ok(attached)
        };
        has(LOOP)
            .then(attach)
            .transpose()
            .context("attach a loop device")
    }

    fn attach(file: &str, writable: bool) -> Result<Self> {
        let open = |path: &str| File::options().read(true).write(writable).open(path);
        let backing = open(file)?;
        for _ in 0..ATTEMPTS {
            let path = format!("/dev/loop{}", get_free_loop_dev()?);
            let device = open(&path)?;
            match sys::attach_loop(&device, &backing) {
                Err(error) if error.raw_os_error() == Some(libc::EBUSY) => {}
                attached => return Ok(attached.map(|()| Self { path, device })?),
            }
        }
        bail!("none stayed free in {ATTEMPTS} attempts")
    }
}

impl Drop for LoopDevice {
    fn drop(&mut self) {
        let _ = sys::release_loop(&self.device);
    }
}
