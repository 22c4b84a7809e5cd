//! containerd 1.6.20, which Debian 12 and ACK Edge ship, closes a task's FIFOs as soon as it learns
//! of the exit, and loses what it has not read yet. So on 1.6 the exit waits for the output.

use std::time::Duration;

use rustix::io::ioctl_fionread;
use tokio::time::{sleep, timeout};

use super::Io;
use super::sink::Sink;
use crate::caller::block_on;

/// For output that nobody reads.
const LIMIT: Duration = Duration::from_secs(2);
/// Nothing signals that a FIFO has become empty.
const INTERVAL: Duration = Duration::from_millis(1);

fn daemon_may_close_early() -> bool {
    // 1.7 and later set this.
    std::env::var_os("MAX_SHIM_VERSION").is_none()
}

impl Sink {
    pub async fn let_reader_catch_up(&self) {
        if let (Self::Pipe { writer, .. }, true) = (self, daemon_may_close_early()) {
            let emptied = async {
                while ioctl_fionread(writer).is_ok_and(|unread| unread > 0) {
                    sleep(INTERVAL).await;
                }
            };
            let _ = timeout(LIMIT, emptied).await;
        }
    }
}

impl Io {
    /// For an init that has exited, with all its descendants. Blocks.
    pub fn let_reader_catch_up(&self) {
        if daemon_may_close_early() {
            self.process_exited();
            self.outputs.close();
            let _ = block_on(async { timeout(LIMIT, self.outputs.wait()).await });
        }
    }
}
