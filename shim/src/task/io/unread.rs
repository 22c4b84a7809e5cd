//! Output that is in a FIFO and not yet read, which clients lose if they close it early.
//!
//! containerd's client library closes a process's FIFOs as soon as its delete returns, so the delete
//! waits for the output. containerd 1.6.20, which Debian 12 and ACK Edge ship, closes them as soon as
//! it learns of the exit, so on 1.6 the exit waits too.

use std::time::Duration;

use rustix::event::PollFlags;
use rustix::io::ioctl_fionread;
use tokio::net::unix::pipe;
use tokio::time::{sleep, timeout};

use super::Io;
use super::sink::{self, Sink};
use crate::sys::caller::block_on;

/// For output that nobody reads.
const LIMIT: Duration = Duration::from_secs(2);
/// Nothing signals that a FIFO has become empty.
const INTERVAL: Duration = Duration::from_millis(1);

fn daemon_may_close_early() -> bool {
    // 1.7 and later set this.
    std::env::var_os("MAX_SHIM_VERSION").is_none()
}

async fn emptied(fifo: &pipe::Sender) {
    let has_reader = || !sink::status(fifo).contains(PollFlags::ERR);
    let emptied = async {
        while ioctl_fionread(fifo).is_ok_and(|unread| unread > 0) && has_reader() {
            sleep(INTERVAL).await;
        }
    };
    let _ = timeout(LIMIT, emptied).await;
}

impl Sink {
    pub async fn let_reader_catch_up(&self) {
        if let (Self::Pipe { writer, .. }, true) = (self, daemon_may_close_early()) {
            emptied(writer).await;
        }
    }
}

impl Io {
    /// For a process whose output has all been copied. Its FIFOs were closed then, so that the end
    /// of the output was not held up; one that has no reader any more does not open.
    pub(super) async fn output_is_read(&self) {
        for name in [&self.names.stdout, &self.names.stderr] {
            if let Ok(fifo) = pipe::OpenOptions::new().open_sender(name) {
                emptied(&fifo).await;
            }
        }
    }

    /// For an init that has exited, with all its descendants. Blocks.
    pub fn let_reader_catch_up(&self) {
        if daemon_may_close_early() {
            self.process_exited();
            self.outputs.close();
            let _ = block_on(async { timeout(LIMIT, self.outputs.wait()).await });
        }
    }
}
