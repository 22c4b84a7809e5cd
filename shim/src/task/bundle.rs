//! A task's directory, and the files that containerd, runc and either shim keep in it.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cdi::oci::bundle::{CONFIG, ROOTFS, SHIM_PATH, sandbox_of};
use serde::{Deserialize, Serialize};

use super::record::Record;

const RECORD: &str = containerd_shim::util::OPTIONS_FILE_NAME;
const RUNTIME: &str = containerd_shim::util::RUNTIME_FILE_NAME;
const ADDRESS: &str = "address";
/// A link to the task's folder on disk.
const WORK: &str = "work";
const DELETED: &str = "deleted";
/// Before the id, in the name of a link to a joined container's record.
const JOINED: &str = "joined-";

#[derive(Clone, Serialize, Deserialize)]
pub struct Bundle(PathBuf);

/// All that it takes to remove a task by force, even once its bundle is gone.
#[derive(Serialize, Deserialize)]
pub struct Leftover {
    pub id: String,
    pub bundle: Bundle,
    pub record: Record,
}

impl Bundle {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn config(&self) -> PathBuf {
        self.0.join(CONFIG)
    }

    pub fn rootfs(&self) -> PathBuf {
        self.0.join(ROOTFS)
    }

    /// The init process's, for an empty `exec_id`.
    pub fn pid_file(&self, exec_id: &str) -> PathBuf {
        self.0.join(pid_file_name(exec_id))
    }

    pub fn write_init_pid(&self, pid: u32) -> Result<()> {
        self.write(&pid_file_name(""), pid.to_string().as_bytes())
    }

    pub fn read_pid(&self, exec_id: &str) -> Result<u32> {
        let path = self.pid_file(exec_id);
        let read = || -> Result<u32> {
            let pid: i32 = fs::read_to_string(&path)?.trim().parse()?;
            // kill(2) takes anything lower to mean many processes.
            ensure!(pid > 0, "{pid} is not a process id");
            Ok(pid.cast_unsigned())
        };
        read().with_context(|| format!("read the pid that the runtime wrote to {path:?}"))
    }

    pub fn write_record(&self, record: &Record) -> Result<()> {
        self.write(RECORD, &serde_json::to_vec(record)?)?;
        self.write(RUNTIME, record.options.binary_name.as_bytes())
    }

    pub fn leftover(&self, id: &str) -> Leftover {
        self.leftover_from(id, &self.0.join(RECORD))
    }

    /// The record is missing or half written only if no engine has run yet.
    fn leftover_from(&self, id: &str, record: &Path) -> Leftover {
        let record = serde_json::from_slice(&fs::read(record).unwrap_or_default());
        Leftover {
            id: id.into(),
            bundle: self.clone(),
            record: record.unwrap_or_default(),
        }
    }

    /// containerd records the shim only once `start` has answered. After a restart it would give any
    /// other bundle, such as that of a container that joined its pod, to the stock shim, or discard it.
    pub fn record_shim(&self, program: &Path) -> Result<()> {
        if self.0.join(SHIM_PATH).exists() {
            return Ok(());
        }
        self.write(SHIM_PATH, program.as_os_str().as_encoded_bytes())
    }

    pub fn write_address(&self, address: &str) -> Result<()> {
        self.write(ADDRESS, address.as_bytes())
    }

    pub fn read_address(&self) -> Option<String> {
        fs::read_to_string(self.0.join(ADDRESS)).ok()
    }

    /// Spares the `delete` action, which follows every task, from running the runtime again.
    pub fn mark_deleted(&self) {
        let _ = self.write(DELETED, &[]);
    }

    pub fn is_marked_deleted(&self) -> bool {
        self.0.join(DELETED).exists()
    }

    /// Notes a container that joined its pod with no `start` of its own in the sandbox's bundle.
    /// If the shim dies, containerd removes the container's bundle and runs only the sandbox's
    /// `delete`, which would have no other way to find it.
    pub fn record_joining(&self) -> Result<()> {
        let Some(link) = self.joining_link() else {
            return Ok(());
        };
        match fs::hard_link(self.0.join(RECORD), &link) {
            // The sandbox may have gone already, or an earlier create may have been given up.
            Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::AlreadyExists) => Ok(()),
            linked => linked.with_context(|| format!("write {link:?}")),
        }
    }

    pub fn forget_joining(&self) {
        let _ = self.joining_link().map(fs::remove_file);
    }

    fn joining_link(&self) -> Option<PathBuf> {
        let name = format!("{JOINED}{}", self.0.file_name()?.to_str()?);
        Some(sandbox_of(&self.0)?.join(name))
    }

    /// The containers that have joined this sandbox.
    pub fn joined(&self) -> Vec<Leftover> {
        let describe = |entry: fs::DirEntry| {
            let name = entry.file_name();
            let id = name.to_str()?.strip_prefix(JOINED)?;
            Some(Self(self.0.with_file_name(id)).leftover_from(id, &entry.path()))
        };
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        entries.filter_map(describe).collect()
    }

    /// Removes it as containerd would. It enters no folder, since one may still be a mount.
    pub fn remove(&self) {
        let _ = fs::read_link(self.0.join(WORK)).map(fs::remove_dir);
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            let _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir(entry.path()));
        }
        let _ = fs::remove_dir(&self.0);
    }

    fn write(&self, name: &str, contents: &[u8]) -> Result<()> {
        let path = self.0.join(name);
        fs::write(&path, contents).with_context(|| format!("write {path:?}"))
    }
}

fn pid_file_name(exec_id: &str) -> String {
    format!("{}.pid", if exec_id.is_empty() { "init" } else { exec_id })
}
