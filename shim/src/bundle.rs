//! A task's directory, and the files that containerd, runc and either shim keep in it.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::options::Options;

const OPTIONS: &str = containerd_shim::util::OPTIONS_FILE_NAME;
const RUNTIME: &str = containerd_shim::util::RUNTIME_FILE_NAME;
const ADDRESS: &str = "address";
const SHIM_PATH: &str = "shim-binary-path";

#[derive(Clone)]
pub struct Bundle(PathBuf);

impl Bundle {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn config(&self) -> PathBuf {
        self.0.join(containerd_shim::util::CONFIG_FILE_NAME)
    }

    pub fn rootfs(&self) -> PathBuf {
        self.0.join("rootfs")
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
        let path = self.0.join(OPTIONS);
        match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            json => Ok(serde_json::from_slice(&json?).with_context(|| format!("read {path:?}"))?),
        }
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

    /// The ids and bundles of the containers that joined sandbox `id` with no `start` of their own.
    pub fn joined_to(&self, id: &str) -> Vec<(String, Self)> {
        let siblings = self.0.parent().and_then(|parent| fs::read_dir(parent).ok());
        (siblings.into_iter().flatten().flatten())
            .filter(|entry| entry.file_name() != id)
            .filter(|entry| {
                fs::read(entry.path().join("sandbox")).is_ok_and(|s| s == id.as_bytes())
            })
            .filter_map(|entry| Some((entry.file_name().into_string().ok()?, Self(entry.path()))))
            .collect()
    }

    fn write(&self, name: &str, contents: &[u8]) -> Result<()> {
        let path = self.0.join(name);
        fs::write(&path, contents).with_context(|| format!("write {path:?}"))
    }
}
