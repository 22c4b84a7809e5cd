//! Ways to get the same result with fewer programs. Each checks its own conditions and otherwise
//! leaves the work to runc; `shortcuts = false` turns them all off.

mod cgroup_lock;
mod daemon;
mod exec_fifo;
mod runtime_version;

use std::path::PathBuf;

use anyhow::Result;

use crate::bundle::Bundle;
use crate::caller::{Caller, block_on};
use crate::container::Traits;
use crate::process::{Phase, Process};
use crate::runc::Runc;
pub use cgroup_lock::warm_cgroup_lock;
pub use daemon::daemon_takes_task_v3;
use runtime_version::Runtime;

const CLEAN_DELETE_MARKER: &str = "deleted";

/// The shortcuts that apply to one container.
#[derive(Default)]
pub struct Shortcuts {
    enabled: bool,
    exec_fifo: Option<PathBuf>,
    direct_kill: bool,
}

impl Shortcuts {
    /// Blocks.
    pub fn new(enabled: bool, runc: &Runc, traits: Traits) -> Self {
        if !enabled {
            return Self::default();
        }
        let runtime = Runtime::identify(runc.program());
        Self {
            enabled,
            exec_fifo: (runtime == Runtime::KnownRunc && !traits.has_start_hook)
                .then(|| runc.state_directory().join("exec.fifo")),
            // Under a runtime such as gVisor, the pid that we hold is not the container's init.
            direct_kill: runtime != Runtime::Other && traits.own_pid_namespace,
        }
    }

    /// Starts a created container without `runc start`. Blocks.
    pub fn start(&self, init: &Process, caller: &Caller) -> Option<Result<()>> {
        block_on(exec_fifo::release(
            self.exec_fifo.as_ref()?,
            init.child()?,
            caller,
        ))
    }

    /// Signals the init without `runc kill`. Its death ends its whole PID namespace.
    pub fn kill(&self, init: &Process, signal: u32, all: bool) -> Option<Result<()>> {
        // The turn keeps out a pause: on cgroup v1 only runc's thaw lets a frozen process die.
        let _turn = init.try_take_turn().filter(|_| self.direct_kill)?;
        match init.phase() {
            Phase::Running | Phase::Stopped(_) if all && init.is_reaped() => Some(Ok(())),
            Phase::Running | Phase::Stopped(_) if !all || signal == libc::SIGKILL as u32 => {
                Some(init.signal(signal))
            }
            _ => None,
        }
    }

    /// `runc exec` is about to move a process into the container's cgroup.
    pub fn expect_exec(&self) {
        if self.enabled {
            warm_cgroup_lock();
        }
    }

    /// Spares the `delete` action, which follows every task, from running runc again.
    pub fn remember_clean_delete(&self, bundle: &Bundle) {
        if self.enabled {
            let _ = std::fs::File::create(bundle.path().join(CLEAN_DELETE_MARKER));
        }
    }
}

pub fn was_deleted_cleanly(bundle: &Bundle) -> bool {
    bundle.path().join(CLEAN_DELETE_MARKER).exists()
}
