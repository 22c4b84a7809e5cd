//! A created container's init waits on the runtime's `exec.fifo`. Passing one byte through it and
//! unlinking it is all that the runtime's `start` does.
//!
//! Each function gives `None`, with nothing changed, if the runtime has to do it.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use crate::sys::reaper::Child;

const DEAD: &str = "OCI runtime start failed: container process is already dead";

/// runc's init writes the byte, and dies if the FIFO is closed before it has.
pub async fn read(fifo: &Path, init: &Child) -> Option<Result<()>> {
    let mut reader = pipe::OpenOptions::new().open_receiver(fifo).ok()?;
    let mut received = Vec::new();
    tokio::select! {
        // A FIFO that has had no writer yet is not ready, so this sees no early end.
        _ = reader.read_to_end(&mut received) => {}
        _ = init.exited() => {}
    }
    // A short-lived process can be gone before we are told of its byte.
    if received.is_empty() && rustix::io::read(&reader, &mut [0]) != Ok(1) {
        return Some(Err(anyhow!(DEAD)));
    }
    Some(unlink(fifo))
}

/// crun's init reads the byte.
pub fn write(fifo: &Path) -> Option<Result<()>> {
    let mut options = File::options();
    let mut writer = options
        .write(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(fifo)
        .ok()?;
    Some(unlink(fifo).and_then(|()| writer.write_all(&[0]).context(DEAD)))
}

/// The runtime takes a container that still has the FIFO to be merely created.
fn unlink(fifo: &Path) -> Result<()> {
    fs::remove_file(fifo).with_context(|| format!("remove {fifo:?}"))
}
