//! runc's command line, for one container. crun and other OCI runtimes take the same.

mod binary;
mod exec_fifo;
mod failure;
mod removal;
mod shortcuts;
mod version;

use std::ffi::OsStr;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use cdi::Criu;
use containerd_shim::protos::shim::oci::CheckpointOptions;

use crate::sys::caller::Caller;
use crate::sys::program;
use crate::sys::reaper::{self, Child};
use crate::task::bundle::Bundle;
use crate::task::error;
use crate::task::io::ChildStreams;
use crate::task::options::Options;
pub use binary::{command, features, locate};
use failure::{LogMark, says_any};
pub use shortcuts::{Shortcuts, was_deleted_cleanly};
pub use version::identify;

const DEFAULT_ROOT: &str = "/run/containerd/runc";
const UNKNOWN_CONTAINER: &[&str] = &["does not exist"];
const ALREADY_DEAD: &[&str] = &[
    "container not running",
    "process already finished",
    "no such process",
];

#[derive(Clone)]
pub struct Runc {
    options: Options,
    root: PathBuf,
    id: String,
    bundle: Bundle,
}

pub struct Restore {
    pub image: String,
    pub parent: String,
}

impl Runc {
    pub fn new(options: &Options, namespace: &str, id: &str, bundle: &Bundle) -> Self {
        let root = if options.root.is_empty() {
            DEFAULT_ROOT
        } else {
            &options.root
        };
        let root = Path::new(root).join(namespace);
        Self {
            options: options.clone(),
            root,
            id: id.into(),
            bundle: bundle.clone(),
        }
    }

    pub fn program(&self) -> &str {
        binary::or_default(&self.options.binary_name)
    }

    pub fn uses_systemd(&self) -> bool {
        self.options.systemd_cgroup == Some(true)
    }

    /// Where runc keeps its own record of the container.
    pub fn state_directory(&self) -> PathBuf {
        self.root.join(&self.id)
    }

    pub fn create(&self, ends: ChildStreams, caller: &Caller) -> Result<()> {
        let call = self.call("create").value("--bundle", self.bundle.path());
        let call = call.flag("--no-pivot", self.options.no_pivot_root);
        call.flag("--no-new-keyring", self.options.no_new_keyring)
            .launch("", ends, caller)
    }

    pub fn restore(&self, from: &Restore, ends: ChildStreams, caller: &Caller) -> Result<()> {
        (self
            .criu_call("restore", Criu::Restore)?
            .value("--bundle", self.bundle.path()))
        .value("--image-path", &from.image)
        .value("--parent-path", &from.parent)
        .value("--work-path", &self.options.criu_work_path)
        .flag("--no-pivot", self.options.no_pivot_root)
        .flag("--no-subreaper", true)
        .flag("--detach", true)
        .launch("", ends, caller)
    }

    pub fn exec(
        &self,
        exec_id: &str,
        process: &[u8],
        ends: ChildStreams,
        caller: &Caller,
    ) -> Result<()> {
        // In memory, since the environment holds secrets and a probe must work on a full disk.
        let process = program::memory_file(process)?;
        let path = format!("/proc/{}/fd/{}", std::process::id(), process.as_raw_fd());
        let call = self
            .call("exec")
            .value("--process", path)
            .flag("--detach", true);
        call.launch(exec_id, ends, caller)
    }

    pub fn start(&self, caller: &Caller) -> Result<()> {
        self.call("start").run(caller)
    }

    pub fn pause(&self, caller: &Caller) -> Result<()> {
        self.call("pause").run(caller)
    }

    pub fn resume(&self, caller: &Caller) -> Result<()> {
        self.call("resume").run(caller)
    }

    pub fn update(&self, resources: &[u8], caller: &Caller) -> Result<()> {
        let mut call = self.call("update").flag("--resources=-", true);
        call.command.stdin(program::memory_file(resources)?);
        call.run(caller)
    }

    pub fn pids(&self, caller: &Caller) -> Result<Vec<u32>> {
        let json = self
            .call("ps")
            .value("--format", "json")
            .output(&[], caller)?;
        let pids: Option<_> =
            serde_json::from_slice(&json).context("read the runtime's pid list")?;
        Ok(pids.unwrap_or_default())
    }

    /// CRI relies on `NOT_FOUND` for a container that is dead already.
    pub fn kill(&self, signal: u32, all: bool, caller: &Caller) -> Result<()> {
        match self
            .call("kill")
            .flag("--all", all)
            .output(&[&signal.to_string()], caller)
        {
            Err(e) if says_any(&e, ALREADY_DEAD) => Err(error::already_finished()),
            Err(e) if says_any(&e, UNKNOWN_CONTAINER) => Err(error::not_found("no such container")),
            outcome => outcome.map(drop),
        }
    }

    pub fn kill_all(&self, caller: &Caller) -> Result<()> {
        self.kill(libc::SIGKILL as u32, true, caller)
    }

    pub fn delete(&self, caller: &Caller) -> Result<()> {
        match self.call("delete").run(caller) {
            Err(error) if says_any(&error, UNKNOWN_CONTAINER) => Ok(()),
            outcome => outcome,
        }
    }

    pub fn force_delete(&self, caller: &Caller) -> Result<()> {
        self.force_delete_call().run(caller)
    }

    /// The runtime goes on even if the shim is killed.
    pub fn spawn_force_delete(&self) -> Result<Child> {
        let mut command = self.force_delete_call().command;
        command.arg(&self.id);
        reaper::spawn(command).with_context(|| format!("run {:?}", self.program()))
    }

    /// containerd may be removing the bundle meanwhile, and runc fails if it cannot open its log.
    fn force_delete_call(&self) -> Call<'_> {
        self.call_in(None, "delete").flag("--force", true)
    }

    pub fn checkpoint(
        &self,
        image: &str,
        work: &Path,
        options: &CheckpointOptions,
        caller: &Caller,
    ) -> Result<()> {
        let call = (self
            .criu_call("checkpoint", Criu::Checkpoint)?
            .value("--image-path", image))
        .value("--work-path", work)
        .value("--manage-cgroups-mode", &options.cgroups_mode)
        .flag("--leave-running", !options.exit)
        .flag("--tcp-established", options.open_tcp)
        .flag("--ext-unix-sk", options.external_unix_sockets)
        .flag("--shell-job", options.terminal)
        .flag("--file-locks", options.file_locks);
        let namespaces = options.empty_namespaces.iter();
        namespaces
            .fold(call, |call, namespace| call.value("--empty-ns", namespace))
            .run(caller)
    }

    /// CRIU must be told of the mounts that the hook pass made, since runc does not know them.
    fn criu_call(&self, verb: &'static str, direction: Criu) -> Result<Call<'_>> {
        let mut call = self.call(verb);
        call.command
            .envs(cdi::criu_variable(self.bundle.path(), direction)?);
        Ok(call)
    }

    fn call(&self, verb: &'static str) -> Call<'_> {
        self.call_in(Some(&self.bundle), verb)
    }

    fn call_in(&self, bundle: Option<&Bundle>, verb: &'static str) -> Call<'_> {
        let mut command = binary::command(self.program());
        command.arg("--root").arg(&self.root);
        if let Some(bundle) = bundle {
            command.current_dir(bundle.path());
            command.arg("--log").arg(bundle.runc_log());
            command.args(["--log-format", "json"]);
        }
        if self.uses_systemd() {
            command.arg("--systemd-cgroup");
        }
        command.arg(verb);
        Call {
            runc: self,
            verb,
            command,
        }
    }
}

struct Call<'a> {
    runc: &'a Runc,
    verb: &'static str,
    command: Command,
}

impl Call<'_> {
    fn flag(mut self, name: &str, set: bool) -> Self {
        self.command.args(set.then_some(name));
        self
    }

    /// Leaves the option out if its value is empty.
    fn value(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        if !value.as_ref().is_empty() {
            self.command.arg(name).arg(value);
        }
        self
    }

    fn run(self, caller: &Caller) -> Result<()> {
        self.output(&[], caller).map(drop)
    }

    fn output(mut self, after_id: &[&str], caller: &Caller) -> Result<Vec<u8>> {
        self.command.arg(&self.runc.id).args(after_id);
        let mark = LogMark::new(self.runc, self.verb);
        let output = program::output(self.command, caller).map_err(|error| mark.not_run(error))?;
        mark.check(output.status.code().unwrap_or(1).cast_unsigned(), || {
            output.stderr
        })?;
        Ok(output.stdout)
    }

    /// For the verbs that leave a process behind, which inherits runc's streams.
    fn launch(self, exec_id: &str, ends: ChildStreams, caller: &Caller) -> Result<()> {
        let pid_file = self.runc.bundle.pid_file(exec_id);
        let call = self
            .value("--pid-file", pid_file)
            .value("--console-socket", &ends.console_socket);
        let Self {
            runc,
            verb,
            mut command,
        } = call;
        command.arg(&runc.id);
        let complaints = ends.attach(&mut command);
        let mark = LogMark::new(runc, verb);
        let status = program::run(command, caller).map_err(|error| mark.not_run(error))?;
        mark.check(status, || complaints.read())
    }
}
