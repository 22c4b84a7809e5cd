//! The first move of a process between cgroups waits for an RCU grace period, often 10 ms, and
//! moves that follow it closely do not. Moving the shim to the cgroup that it is in already lets
//! that wait pass while runc is still loading.

use std::fs::File;
use std::io::Write;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use crate::cgroup::Cgroup;

/// Shorter than a grace period, after which the next move would wait again.
const INTERVAL: Duration = Duration::from_millis(3);
/// runc has made its own move long before, unless it is stuck.
const MAX_MOVES: usize = 10;

/// The moves go on until this is dropped.
pub struct WarmCgroupLock {
    _running: mpsc::Sender<()>,
}

impl WarmCgroupLock {
    pub fn start() -> Self {
        let (_running, stopped) = mpsc::channel();
        tokio::task::spawn_blocking(move || {
            let procs = Cgroup::of(std::process::id()).ok()?.procs_file()?;
            let mut procs = File::options().write(true).open(procs).ok()?;
            for _ in 0..MAX_MOVES {
                procs.write_all(b"0").ok()?;
                if stopped.recv_timeout(INTERVAL) != Err(RecvTimeoutError::Timeout) {
                    break;
                }
            }
            Some(())
        });
        Self { _running }
    }
}
