//! runc's command line, for one container. crun and other OCI runtimes take the same.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use cdi::Criu;
use containerd_shim::protos::protobuf::UnknownValueRef;
use containerd_shim::protos::shim::oci::CheckpointOptions;

use super::binary;
use super::call::{Call, says_any};
use crate::engine::order::Restore;
use crate::sys::caller::{Caller, block_on};
use crate::sys::{self, program, reaper};
use crate::task::bundle::Bundle;
use crate::task::error;
use crate::task::io::ChildStreams;
use crate::task::options::Options;

/// The field `parent_path` of `CheckpointOptions`, which is newer than the library's messages.
const PARENT_PATH_FIELD: u32 = 10;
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

    /// Where the runtime keeps its records of this containerd namespace.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Where runc keeps its own record of the container.
    pub fn state_directory(&self) -> PathBuf {
        self.root.join(&self.id)
    }

    pub fn create(&self, streams: ChildStreams, caller: &Caller) -> Result<()> {
        let call = self.call("create")?.value("--bundle", self.bundle.path());
        let call = call.flag("--no-pivot", self.options.no_pivot_root);
        call.flag("--no-new-keyring", self.options.no_new_keyring)
            .launch(&self.bundle.pid_file(""), streams, caller)
    }

    pub fn restore(&self, from: &Restore, streams: ChildStreams, caller: &Caller) -> Result<()> {
        (self
            .criu_call("restore", Criu::Restore)?
            .value("--bundle", self.bundle.path()))
        .value("--image-path", &from.image)
        .value("--parent-path", &from.parent)
        .value("--work-path", &self.options.criu_work_path)
        .flag("--no-pivot", self.options.no_pivot_root)
        .flag("--no-subreaper", true)
        .flag("--detach", true)
        .launch(&self.bundle.pid_file(""), streams, caller)
    }

    pub fn exec(
        &self,
        exec_id: &str,
        process: &[u8],
        streams: ChildStreams,
        caller: &Caller,
    ) -> Result<()> {
        // In memory, since the environment holds secrets and a probe must work on a full disk.
        let process = program::memory_file(process)?;
        let path = sys::path_of(process.as_fd());
        let call = self
            .call("exec")?
            .value("--process", path)
            .flag("--detach", true);
        call.launch(&self.bundle.pid_file(exec_id), streams, caller)
    }

    pub fn start(&self, caller: &Caller) -> Result<()> {
        self.call("start")?.run(caller)
    }

    pub fn pause(&self, caller: &Caller) -> Result<()> {
        self.call("pause")?.run(caller)
    }

    pub fn resume(&self, caller: &Caller) -> Result<()> {
        self.call("resume")?.run(caller)
    }

    pub fn update(&self, resources: &[u8], caller: &Caller) -> Result<()> {
        let mut call = self.call("update")?.flag("--resources=-", true);
        call.command.stdin(program::memory_file(resources)?);
        call.run(caller)
    }

    pub fn pids(&self, caller: &Caller) -> Result<Vec<u32>> {
        let json = self
            .call("ps")?
            .value("--format", "json")
            .output(&[], caller)?;
        let pids: Option<_> =
            serde_json::from_slice(&json).context("read the runtime's pid list")?;
        Ok(pids.unwrap_or_default())
    }

    /// CRI relies on `NOT_FOUND` for a container that is dead already.
    pub fn kill(&self, signal: u32, all: bool, caller: &Caller) -> Result<()> {
        match self
            .call("kill")?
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
        match self.call("delete")?.run(caller) {
            Err(error) if says_any(&error, UNKNOWN_CONTAINER) => Ok(()),
            outcome => outcome,
        }
    }

    /// The runtime goes on even if the caller leaves or the shim is killed. It needs no bundle,
    /// which containerd may be removing meanwhile.
    pub fn force_delete(&self, caller: &Caller) -> Result<()> {
        let mut command = self.command();
        command.args(["delete", "--force", &self.id]);
        let deleted = async {
            let status = reaper::spawn(command)?.exited().await.status;
            ensure!(status == 0, "it ended with exit status {status}");
            Ok(())
        };
        block_on(caller.limit(deleted)).context("have the runtime delete the container by force")
    }

    pub fn checkpoint(
        &self,
        image: &str,
        work: &Path,
        options: &CheckpointOptions,
        caller: &Caller,
    ) -> Result<()> {
        let parent = match options
            .special_fields
            .unknown_fields()
            .get(PARENT_PATH_FIELD)
        {
            Some(UnknownValueRef::LengthDelimited(path)) => str::from_utf8(path)?,
            _ => "",
        };
        let call = (self
            .criu_call("checkpoint", Criu::Checkpoint)?
            .value("--image-path", image))
        .value("--parent-path", parent)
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
        let mut call = self.call(verb)?;
        call.command
            .envs(cdi::criu_variable(self.bundle.path(), direction)?);
        Ok(call)
    }

    fn call(&self, verb: &'static str) -> Result<Call<'_>> {
        let mut command = self.command();
        command.current_dir(self.bundle.path());
        Call::new(command, verb, &self.id)
    }

    fn command(&self) -> Command {
        let mut command = binary::command(binary::or_default(&self.options.binary_name));
        command.arg("--root").arg(&self.root);
        command.args(self.options.uses_systemd().then_some("--systemd-cgroup"));
        command
    }
}
