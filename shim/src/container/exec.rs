//! Further processes in a container: `kubectl exec`, probes and lifecycle hooks.

use std::collections::btree_map::Entry;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use containerd_shim::api::ExecProcessRequest;
use containerd_shim::io::Stdio;
use containerd_shim::protos::events::task::{TaskExecAdded, TaskExecStarted};
use serde_json::{Map, Value};

use super::Container;
use crate::sys::caller::Caller;
use crate::task::error;
use crate::task::io::{self, Io};
use crate::task::process::{Phase, Process};

#[derive(Clone)]
pub struct Exec {
    pub process: Arc<Process>,
    /// The OCI process, as JSON.
    spec: Arc<[u8]>,
}

impl Container {
    pub(super) fn exec(&self, exec_id: &str) -> Result<Exec> {
        let exec = self.execs.lock().get(exec_id).cloned();
        exec.ok_or_else(|| error::not_found(format!("process does not exist {exec_id}")))
    }

    pub(super) fn exec_processes(&self) -> Vec<Arc<Process>> {
        self.execs
            .lock()
            .values()
            .map(|exec| exec.process.clone())
            .collect()
    }

    pub fn add_exec(&self, request: &ExecProcessRequest) -> Result<()> {
        let ExecProcessRequest {
            exec_id,
            stdin,
            stdout,
            stderr,
            terminal,
            ..
        } = request;
        let mut execs = self.execs.lock();
        let Entry::Vacant(entry) = execs.entry(exec_id.clone()) else {
            return Err(error::already_exists(format!("id {exec_id}")));
        };
        ensure!(
            !exec_id.is_empty() && !exec_id.contains('/'),
            "exec id {exec_id:?} cannot name a pid file; use letters, digits and dashes"
        );
        let phase = self.init.phase();
        if self.init.child().is_none() || !matches!(phase, Phase::Created | Phase::Running) {
            bail!("cannot exec in a {} state", phase.name());
        }
        let spec = self.exec_spec(&request.spec.value, *terminal)?.into();
        let io = Io::new(
            Stdio::new(stdin, stdout, stderr, *terminal),
            exec_id,
            &self.context.namespace,
        );
        entry.insert(Exec {
            process: Arc::new(Process::new(exec_id, io)),
            spec,
        });
        let (container_id, exec_id) = (self.id.clone(), exec_id.clone());
        self.context.events.publish(TaskExecAdded {
            container_id,
            exec_id,
            ..Default::default()
        });
        Ok(())
    }

    fn exec_spec(&self, json: &[u8], terminal: bool) -> Result<Vec<u8>> {
        let mut spec: Map<_, _> =
            serde_json::from_slice(json).context("read the exec's process")?;
        spec.insert("terminal".into(), terminal.into());
        let mut spec = Value::Object(spec);
        self.exec_edits.apply(&mut spec);
        Ok(serde_json::to_vec(&spec)?)
    }

    pub fn start_exec(self: &Arc<Self>, exec_id: &str, caller: &Caller) -> Result<u32> {
        let Exec { process, spec } = self.exec(exec_id)?;
        let _turn = process.take_turn();
        if process.phase() != Phase::Created {
            bail!("cannot start a {} process", process.phase().name());
        }
        let launched = if self.init.is_reaped() {
            let cause = format!("container {} init process is not running", self.id);
            Err(error::failed_precondition(cause))
        } else {
            self.shortcuts.expect_exec();
            let exec = |ends| self.runc.exec(exec_id, &spec, ends, caller);
            process.launch(&self.bundle, self.io_owner, caller, exec)
        };
        let pid = launched
            .inspect_err(|_| process.set_phase(Phase::Abandoned))?
            .pid();
        process.set_phase(Phase::Running);
        let (container_id, exec_id) = (self.id.clone(), exec_id.into());
        self.context.events.publish(TaskExecStarted {
            container_id,
            exec_id,
            pid,
            ..Default::default()
        });
        self.supervise_exec(process.clone());
        Ok(pid)
    }

    /// Blocks while the exec is starting.
    pub fn kill_exec(&self, exec_id: &str, signal: u32) -> Result<()> {
        let process = self.exec(exec_id)?.process;
        let _turn = process.take_turn();
        process.signal(signal)
    }

    /// Blocks.
    pub fn delete_exec(&self, exec_id: &str) -> Result<()> {
        let process = self.exec(exec_id)?.process;
        let turn = process.take_turn();
        match process.phase() {
            Phase::Running => bail!("cannot delete a running process"),
            Phase::Created => process.set_phase(Phase::Abandoned),
            _ => {}
        }
        drop(turn);
        io::finish([&process.io]);
        let _ = std::fs::remove_file(self.bundle.pid_file(exec_id));
        self.execs
            .lock()
            .retain(|_, exec| !Arc::ptr_eq(&exec.process, &process));
        Ok(())
    }
}
