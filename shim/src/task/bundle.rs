//! A task's directory, and the files that containerd, runc and either shim keep in it.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cdi::oci::bundle::{CONFIG, ROOTFS, SHIM_PATH, sandbox_of};

use crate::task::options::Options;

const OPTIONS: &str = containerd_shim::util::OPTIONS_FILE_NAME;
const RUNTIME: &str = containerd_shim::util::RUNTIME_FILE_NAME;
const ADDRESS: &str = "address";
/// Before the id, in the name of a link to a joined container's options.
const JOINED: &str = "joined-";

#[derive(Clone)]
pub struct Bundle(PathBuf);

/// What the `delete` action knows of a task.
pub struct Leftover {
    pub id: String,
    pub bundle: Bundle,
    pub options: Result<Option<Options>>,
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

    pub fn runc_log(&self) -> PathBuf {
        self.0.join("log.json")
    }

    /// The init process's, for an empty `exec_id`.
    pub fn pid_file(&self, exec_id: &str) -> PathBuf {
        self.0.join(format!(
            "{}.pid",
            if exec_id.is_empty() { "init" } else { exec_id }
        ))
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

    /// Stores what a later `delete` needs in order to find the container.
    pub fn write_options(&self, options: &Options) -> Result<()> {
        self.write(OPTIONS, &serde_json::to_vec(options)?)?;
        self.write(RUNTIME, options.binary_name.as_bytes())
    }

    /// `None` if no create got far enough to run the runtime.
    pub fn read_options(&self) -> Result<Option<Options>> {
        read_options(&self.0.join(OPTIONS))
    }

    /// containerd records the shim only where it ran `start`. After a restart it would give a
    /// container that joined its pod directly to the stock shim, or discard it.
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

    /// Notes a container that joined its pod with no `start` of its own in the sandbox's bundle.
    /// If the shim dies, containerd removes the container's bundle and runs only the sandbox's
    /// `delete`, which would have no other way to find it.
    pub fn record_joining(&self) -> Result<()> {
        let Some(record) = self.joining_record() else {
            return Ok(());
        };
        match fs::hard_link(self.0.join(OPTIONS), &record) {
            // The sandbox may have gone already, or an earlier create may have been given up.
            Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::AlreadyExists) => Ok(()),
            linked => linked.with_context(|| format!("write {record:?}")),
        }
    }

    pub fn forget_joining(&self) {
        let _ = self.joining_record().map(fs::remove_file);
    }

    fn joining_record(&self) -> Option<PathBuf> {
        let name = format!("{JOINED}{}", self.0.file_name()?.to_str()?);
        Some(sandbox_of(&self.0)?.join(name))
    }

    /// The containers that have joined this sandbox.
    pub fn joined(&self) -> Vec<Leftover> {
        let describe = |entry: fs::DirEntry| {
            let id = entry.file_name().to_str()?.strip_prefix(JOINED)?.to_owned();
            let bundle = Self(self.0.with_file_name(&id));
            let options = read_options(&entry.path());
            Some(Leftover {
                id,
                bundle,
                options,
            })
        };
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        entries.filter_map(describe).collect()
    }

    fn write(&self, name: &str, contents: &[u8]) -> Result<()> {
        let path = self.0.join(name);
        fs::write(&path, contents).with_context(|| format!("write {path:?}"))
    }
}

fn read_options(path: &Path) -> Result<Option<Options>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        json => Ok(serde_json::from_slice(&json?).with_context(|| format!("read {path:?}"))?),
    }
}
