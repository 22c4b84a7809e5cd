//! A container's life, with the stock shim's states, refusals and order of events.
//!
//! Methods that take a `Caller`, and those that say so, block: they run on pool threads.

mod checkpoint;
mod create;
mod devices;
mod exec;
mod exit;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, bail};
use containerd_shim::api::Status;
use containerd_shim::protos::api::ProcessInfo;
use containerd_shim::protos::events::task::{TaskDelete, TaskPaused, TaskResumed, TaskStart};
use containerd_shim::protos::shim::oci::ProcessDetails;
use parking_lot::{Mutex, RwLock};

use crate::engine::runc::Shortcuts;
use crate::engine::runc::{Restore, Runc};
use crate::sys::caller::{Caller, block_on};
use crate::task::bundle::Bundle;
use crate::task::cgroup::{Cgroup, OomWatch};
use crate::task::events::Events;
use crate::task::io::{self, Owner};
use crate::task::message::{self, Any};
use crate::task::process::{Phase, Process};
use crate::task::{error, rootfs};
use cdi::oci::ConfigFacts;
use exec::Exec;

/// What all containers of the pod share.
pub struct PodContext {
    pub namespace: String,
    pub program: PathBuf,
    pub events: Events,
}

pub struct Container {
    pub id: String,
    pub bundle: Bundle,
    pub init: Arc<Process>,
    context: Arc<PodContext>,
    runc: Runc,
    facts: ConfigFacts,
    shortcuts: Shortcuts,
    io_owner: Owner,
    /// containerd builds an exec from its own copy of the spec, which lacks our edits.
    exec_edits: cdi::ProcessEdits,
    execs: Mutex<BTreeMap<String, Exec>>,
    /// Set when `Start` is to restore a checkpoint; no process exists before then.
    restore: Option<Restore>,
    cgroup: OnceLock<Cgroup>,
    oom: Mutex<Option<OomWatch>>,
    /// Set by a new connection, and cleared by the `Pids` that a restarted containerd sends first.
    reconnected: AtomicBool,
    /// Each kill holds it for reading, so a delete waits for those under way. containerd closes the
    /// connection after a delete, which would fail them, and with them `StopPodSandbox`.
    deleted: RwLock<bool>,
}

impl Container {
    /// The init for an empty `exec_id`.
    pub fn process(&self, exec_id: &str) -> Result<Arc<Process>> {
        // A call on a process means that containerd is past its reload.
        self.reconnected.store(false, Ordering::Relaxed);
        if exec_id.is_empty() {
            Ok(self.init.clone())
        } else {
            Ok(self.exec(exec_id)?.process)
        }
    }

    pub fn id_of<'a>(&'a self, process: &'a Process) -> &'a str {
        if process.exec_id.is_empty() {
            &self.id
        } else {
            &process.exec_id
        }
    }

    pub fn status_of(&self, process: &Process) -> Status {
        match self.init.phase() {
            frozen @ (Phase::Pausing | Phase::Paused) => frozen.status(),
            _ => process.phase().status(),
        }
    }

    pub fn start(self: &Arc<Self>, caller: &Caller) -> Result<u32> {
        let _turn = self.init.take_turn();
        match (self.init.phase(), &self.restore) {
            (Phase::Created, Some(restore)) => self.restore(restore, caller)?,
            (Phase::Created, None) => match self.shortcuts.start(&self.init, caller) {
                Some(outcome) => outcome?,
                None => self.runc.start(caller)?,
            },
            (phase, _) => bail!("cannot start a {} process", phase.name()),
        }
        self.init.set_phase(Phase::Running);
        let (container_id, pid) = (self.id.clone(), self.init.pid());
        self.context.events.publish(TaskStart {
            container_id,
            pid,
            ..Default::default()
        });
        Ok(pid)
    }

    /// Takes no turn, so that it works while another call is stuck in runc.
    pub fn kill(&self, signal: u32, all: bool, caller: &Caller) -> Result<()> {
        let deleted = self.deleted.read();
        if *deleted {
            return Err(error::already_finished());
        }
        if let (Some(oom), libc::SIGKILL) = (&*self.oom.lock(), signal.cast_signed()) {
            oom.expect_kill();
        }
        let direct = self.shortcuts.kill(&self.init, signal, all);
        direct.unwrap_or_else(|| self.runc.kill(signal, all, caller))
    }

    pub fn pause(&self, caller: &Caller) -> Result<()> {
        let _turn = self.init.take_turn();
        match self.init.phase() {
            Phase::Running => self.init.set_phase(Phase::Pausing),
            Phase::Created => bail!("cannot pause task in created state"),
            phase => bail!("cannot pause a {} container", phase.name()),
        }
        self.runc
            .pause(caller)
            .inspect_err(|_| self.init.set_phase(Phase::Running))?;
        self.init.set_phase(Phase::Paused);
        self.context.events.publish(TaskPaused {
            container_id: self.id.clone(),
            ..Default::default()
        });
        Ok(())
    }

    pub fn resume(&self, caller: &Caller) -> Result<()> {
        let _turn = self.init.take_turn();
        match self.init.phase() {
            Phase::Paused => self.runc.resume(caller)?,
            Phase::Created => bail!("cannot resume task in created state"),
            Phase::Running => bail!("cannot resume a running process"),
            phase => bail!("cannot resume a {} container", phase.name()),
        }
        self.init.set_phase(Phase::Running);
        self.context.events.publish(TaskResumed {
            container_id: self.id.clone(),
            ..Default::default()
        });
        Ok(())
    }

    pub fn update(&self, resources: &[u8], caller: &Caller) -> Result<()> {
        let _turn = self.init.take_turn();
        if self.init.phase().is_over() {
            bail!("cannot update a stopped container");
        }
        self.runc.update(resources, caller)
    }

    pub fn note_new_connection(&self) {
        self.reconnected.store(true, Ordering::Relaxed);
    }

    pub fn pids(&self, caller: &Caller) -> Result<Vec<ProcessInfo>> {
        let execs = self.exec_processes();
        let describe = |pid| {
            let exec = execs
                .iter()
                .find(|exec| exec.pid() == pid && !exec.is_reaped());
            let info = exec.map(|exec| {
                let details = ProcessDetails {
                    exec_id: exec.exec_id.clone(),
                    ..Default::default()
                };
                message::pack(message::RUNC_PACKAGE, &details)
            });
            ProcessInfo {
                pid,
                info: info.into(),
                ..Default::default()
            }
        };
        let reloading = self.reconnected.swap(false, Ordering::Relaxed);
        let pids = match (self.runc.pids(caller), self.init.child()) {
            (Ok(pids), _) if !pids.is_empty() => pids,
            // A restarted containerd discards a task for which it gets no pid, with its exit code
            // and its last output.
            (_, Some(init)) if reloading => vec![init.pid()],
            (pids, _) => pids?,
        };
        Ok(pids.into_iter().map(describe).collect())
    }

    /// Blocks.
    pub fn stats(&self) -> Result<Any> {
        Ok(self
            .cgroup
            .get()
            .ok_or_else(|| error::not_found("cgroup does not exist"))?
            .stats())
    }

    /// Can be repeated after a failure.
    pub fn delete(&self, caller: &Caller) -> Result<()> {
        self.stop_if_never_started()?;
        let _turn = self.init.take_turn();
        if *self.deleted.read() {
            return Err(error::not_found(format!(
                "container {:?} is deleted already",
                self.id
            )));
        }
        let direct = self.shortcuts.delete(&self.init);
        let removed =
            direct.unwrap_or_else(|| self.runc.delete(caller).context("failed to delete task"));
        let mut processes = self.exec_processes();
        for exec in processes.iter().filter(|exec| !exec.phase().is_over()) {
            exec.set_phase(Phase::Abandoned);
        }
        processes.push(self.init.clone());
        io::finish(processes.iter().map(|process| &process.io));
        removed.and(rootfs::unmount(&self.bundle))?;

        *self.deleted.write() = true;
        self.bundle.forget_joining();
        self.shortcuts.remember_clean_delete(&self.bundle);
        let (exit_status, exited_at) = self.init.exit_fields();
        let (container_id, pid) = (self.id.clone(), self.init.pid());
        let event = TaskDelete {
            container_id,
            pid,
            exit_status,
            exited_at,
            ..Default::default()
        };
        self.context.events.publish(event);
        Ok(())
    }

    /// So that the exit of a task that was only created is reported before its deletion.
    fn stop_if_never_started(&self) -> Result<()> {
        let turn = self.init.take_turn();
        match (self.init.phase(), self.init.child()) {
            (Phase::Created, Some(child)) => child.kill(),
            (Phase::Created, None) => self.init.set_phase(Phase::Abandoned),
            (phase, _) if phase.is_over() => return Ok(()),
            (phase, _) => bail!("cannot delete a {} process", phase.name()),
        }
        drop(turn);
        block_on(self.init.over());
        Ok(())
    }
}
