//! Ways to get the same result with fewer programs. Each checks its own conditions and otherwise
//! leaves the work to runc; `shortcuts = false` turns them all off.

use std::path::PathBuf;

use anyhow::Result;

use super::Runc;
use super::{exec_fifo, removal};
use crate::sys::caller::{Caller, block_on};
use crate::task::bundle::Bundle;
use crate::task::cgroup::warm_cgroup_lock;
use crate::task::process::{Phase, Process};
use cdi::oci::ConfigFacts;
use cdi::oci::Runtime;

const CLEAN_DELETE_MARKER: &str = "deleted";

/// The shortcuts that apply to one container.
#[derive(Default)]
pub struct Shortcuts {
    enabled: bool,
    exec_fifo: Option<PathBuf>,
    direct_kill: bool,
    removable_state: Option<PathBuf>,
}

impl Shortcuts {
    /// Blocks.
    pub fn new(enabled: bool, runc: &Runc, runtime: Runtime, facts: ConfigFacts) -> Self {
        if !enabled {
            return Self::default();
        }
        let runc_state = (runtime == Runtime::KnownRunc).then(|| runc.state_directory());
        let only_cgroups_remain = facts.own_pid_namespace
            && !facts.has_poststop_hook
            && !facts.has_rdt_group
            && !runc.uses_systemd();
        Self {
            enabled,
            exec_fifo: runc_state
                .as_ref()
                .filter(|_| !facts.has_start_hook)
                .map(|state| state.join("exec.fifo")),
            // Under a runtime such as gVisor, the pid that we hold is not the container's init.
            direct_kill: runtime != Runtime::Other && facts.own_pid_namespace,
            removable_state: runc_state.filter(|_| only_cgroups_remain),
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
        if self.direct_kill && init.is_reaped() {
            return Some(if all { Ok(()) } else { init.signal(signal) });
        }
        // The turn keeps out a pause: on cgroup v1 only runc's thaw lets a frozen process die.
        let _turn = init.try_take_turn().filter(|_| self.direct_kill)?;
        let reaches_all = !all || signal == libc::SIGKILL as u32;
        (init.phase() == Phase::Running && reaches_all).then(|| init.signal(signal))
    }

    /// `runc exec` is about to move a process into the container's cgroup.
    pub fn expect_exec(&self) {
        if self.enabled {
            warm_cgroup_lock();
        }
    }

    /// Removes a dead container without `runc delete`. Blocks.
    pub fn delete(&self, init: &Process) -> Option<Result<()>> {
        let state = self.removable_state.as_ref().filter(|_| init.is_reaped())?;
        removal::remove(state).ok().map(Ok)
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
