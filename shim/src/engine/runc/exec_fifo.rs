//! A created container's init waits to write one byte to runc's `exec.fifo`. Reading that byte and
//! unlinking the FIFO is all that `runc start` does.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use crate::sys::caller::Caller;
use crate::sys::reaper::Child;

/// `None`, with nothing changed, if runc has to do it.
pub async fn release(fifo: &Path, init: &Child, caller: &Caller) -> Option<Result<()>> {
    if init.has_exited() || caller.has_left() {
        return None;
    }
    let mut reader = pipe::OpenOptions::new().open_receiver(fifo).ok()?;
    let mut received = Vec::new();
    tokio::select! {
        // A FIFO that has had no writer yet is not ready, so this sees no early end.
        _ = reader.read_to_end(&mut received) => {}
        _ = init.exited() => {}
        () = caller.left() => {}
    }
    // A short-lived process can be gone before we are told of its byte.
    if received.is_empty() && rustix::io::read(&reader, &mut [0]) != Ok(1) {
        let cause = if init.has_exited() {
            "is already dead"
        } else {
            "did not answer"
        };
        return Some(Err(anyhow!(
            "OCI runtime start failed: container process {cause}"
        )));
    }
    // runc takes a container that still has the FIFO to be merely created.
    Some(std::fs::remove_file(fifo).with_context(|| format!("remove {fifo:?}")))
}
