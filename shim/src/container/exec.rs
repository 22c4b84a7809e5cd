//! Further processes in a container: `kubectl exec`, probes and lifecycle hooks.
//!
//! ttrpc cannot cancel a call. A client that gives up on an exec shows it in one of three ways: the
//! deadline of its `Start` passes, it sends `Delete` during that start, or it removes the FIFOs.

use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, bail, ensure};
use containerd_shim::api::ExecProcessRequest;
use containerd_shim::io::Stdio;
use containerd_shim::protos::events::task::{TaskExecAdded, TaskExecStarted};
use serde_json::{Map, Value};

use super::Container;
use crate::sys::caller::Caller;
use crate::task::process::{Phase, Process};
use crate::task::{error, io};

pub struct Exec {
    pub process: Arc<Process>,
    /// The OCI process, as JSON.
    json: Vec<u8>,
    /// Leaves when the client no longer wants the process.
    client: Caller,
    discarded: AtomicBool,
}

impl Container {
    pub(super) fn exec(&self, exec_id: &str) -> Result<Arc<Exec>> {
        let exec = self.execs.lock().get(exec_id).cloned();
        exec.ok_or_else(|| error::not_found(format!("process does not exist {exec_id}")))
    }

    pub(super) fn exec_processes(&self) -> Vec<Arc<Process>> {
        let execs = self.execs.lock();
        execs.values().map(|exec| exec.process.clone()).collect()
    }

    pub fn add_exec(self: &Arc<Self>, request: &ExecProcessRequest) -> Result<()> {
        let ExecProcessRequest {
            exec_id,
            stdin,
            stdout,
            stderr,
            terminal,
            ..
        } = request;
        self.engine.runtime()?;
        let mut execs = self.execs.lock();
        execs
            .values()
            .for_each(|exec| self.discard_if_deserted(exec));
        let Entry::Vacant(entry) = execs.entry(exec_id.clone()) else {
            return Err(error::already_exists(format!("id {exec_id}")));
        };
        ensure!(
            !exec_id.is_empty() && exec_id != "init" && !exec_id.contains('/'),
            "exec id {exec_id:?} cannot name a pid file; use another, of letters, digits and dashes"
        );
        let phase = self.init.phase();
        if self.init.child().is_none() || !matches!(phase, Phase::Created | Phase::Running) {
            bail!("cannot exec in a {} state", phase.name());
        }
        let io = (self.context).io(Stdio::new(stdin, stdout, stderr, *terminal), exec_id);
        entry.insert(Arc::new(Exec {
            process: Arc::new(Process::new(exec_id, io.for_exec())),
            json: self.edit_process(&request.spec.value, *terminal)?,
            client: Caller::default(),
            discarded: AtomicBool::new(false),
        }));
        let (container_id, exec_id) = (self.id.clone(), exec_id.clone());
        self.context.events.publish(TaskExecAdded {
            container_id,
            exec_id,
            ..Default::default()
        });
        Ok(())
    }

    fn edit_process(&self, json: &[u8], terminal: bool) -> Result<Vec<u8>> {
        let mut process: Map<_, _> =
            serde_json::from_slice(json).context("read the exec's process")?;
        process.insert("terminal".into(), terminal.into());
        let mut process = Value::Object(process);
        self.exec_edits.apply(&mut process);
        Ok(serde_json::to_vec(&process)?)
    }

    pub fn start_exec(self: &Arc<Self>, exec_id: &str, caller: &Caller) -> Result<u32> {
        let exec = self.exec(exec_id)?;
        let Exec {
            process,
            json,
            client,
            ..
        } = &*exec;
        let _turn = process.wait_for_turn(caller)?;
        if process.phase() != Phase::Created {
            bail!("cannot start a {} process", process.phase().name());
        }
        let starter = caller.clone();
        let _while_starting = client.leave_on(async move { starter.left().await });
        let launched = if self.init.is_reaped() {
            let cause = format!("container {} init process is not running", self.id);
            Err(error::failed_precondition(cause))
        } else {
            self.engine.runtime()?.exec(process, json, client)
        };
        launched.inspect_err(|_| process.set_phase(Phase::Abandoned))?;
        process.set_phase(Phase::Running);
        let (container_id, exec_id, pid) = (self.id.clone(), exec_id.into(), process.pid());
        self.context.events.publish(TaskExecStarted {
            container_id,
            exec_id,
            pid,
            ..Default::default()
        });
        self.supervise_exec(process.clone());
        if caller.has_left() || client.has_left() {
            client.leave();
            process.child().inspect(|child| child.kill_group());
        }
        self.discard_if_deserted(&exec);
        Ok(pid)
    }

    /// Blocks while the exec is starting.
    pub fn kill_exec(&self, exec_id: &str, signal: u32, caller: &Caller) -> Result<()> {
        let process = &self.exec(exec_id)?.process;
        let _turn = process.wait_for_turn(caller)?;
        // CRI kills an exec only when its time is up or its client has gone. Its children would run on.
        let is_given_up = process.io.is_cris() && signal == libc::SIGKILL as u32;
        match process.child() {
            Some(child) if is_given_up && !child.has_exited() => {
                child.kill_group();
                Ok(())
            }
            _ => process.signal(signal),
        }
    }

    /// Blocks.
    pub fn delete_exec(&self, exec_id: &str) -> Result<()> {
        let exec = self.exec(exec_id)?;
        if exec.process.phase() == Phase::Running && !exec.client.has_left() {
            bail!("cannot delete a running process");
        }
        self.remove_exec(&exec)
    }

    /// Ends the process if it is still starting or running. Blocks.
    fn remove_exec(
        &self,
        Exec {
            process, client, ..
        }: &Exec,
    ) -> Result<()> {
        client.leave();
        let turn = process.take_turn();
        match (process.phase(), process.child()) {
            (Phase::Created, _) => process.set_phase(Phase::Abandoned),
            (_, child) => drop(child.inspect(|child| child.kill_group())),
        }
        drop(turn);
        process
            .wait_until_over(&Caller::for_cleanup())
            .context("end the exec's process")?;
        if self.is_deserted(process) {
            process.io.close();
        } else {
            io::finish([&process.io]);
        }
        let mut execs = self.execs.lock();
        if let Entry::Occupied(entry) = execs.entry(process.exec_id.clone())
            && Arc::ptr_eq(&entry.get().process, process)
        {
            let _ = std::fs::remove_file(self.bundle.pid_file(entry.key()));
            entry.remove();
        }
        Ok(())
    }

    /// CRI removes an exec's FIFOs after its `Delete`, or when it has given up and may send none.
    fn is_deserted(&self, process: &Process) -> bool {
        self.in_pod && process.io.fifos_are_removed()
    }

    pub(super) fn discard_if_deserted(self: &Arc<Self>, exec: &Arc<Exec>) {
        if self.is_deserted(&exec.process) {
            self.discard(exec);
        }
    }

    /// A restarted CRI neither reads nor deletes the execs that it had. Those that run may finish.
    pub fn release_forgotten_execs(self: &Arc<Self>) {
        for exec in self.execs.lock().values() {
            if self.is_deserted(&exec.process) {
                self.discard(exec);
            } else if exec.process.io.is_cris() {
                let (container, exec) = (self.clone(), exec.clone());
                tokio::spawn(async move {
                    let process = &exec.process;
                    if process.phase() != Phase::Created {
                        tokio::join!(process.over(), process.io.discard_output());
                    }
                    container.discard(&exec);
                });
            }
        }
    }

    fn discard(self: &Arc<Self>, exec: &Arc<Exec>) {
        if exec.discarded.swap(true, Ordering::Relaxed) {
            return;
        }
        let (container, exec) = (self.clone(), exec.clone());
        tokio::task::spawn_blocking(move || {
            // One that cannot die yet, as in a paused container, is tried again at the next exec.
            let removed = error::or_warn(container.remove_exec(&exec));
            exec.discarded.store(removed.is_some(), Ordering::Relaxed);
        });
    }
}
