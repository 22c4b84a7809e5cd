//! The node's own containerd: where it is, what it makes of a config, and what it runs now.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cdi::Settings;

use super::binary::Binary;
use super::daemon::Daemon;
use super::process::Process;
use crate::config::document::lookup;
use crate::config::effective::{Effective, Handlers};
use crate::config::tree::{Overlay, Tree};

const DEFAULT_CONFIG: &str = "/etc/containerd/config.toml";
const DEFAULT_ADDRESS: &str = "/run/containerd/containerd.sock";
const DEFAULT_STATE: &str = "/run/containerd";

/// Distributions that generate containerd's config at every start.
const OWNERS: [&str; 2] = ["k3s", "rke2"];

/// What the operator has said about where containerd is.
pub struct Hints {
    pub config: Option<PathBuf>,
    pub address: Option<PathBuf>,
    pub executable: Option<PathBuf>,
}

pub struct Containerd {
    pub config: PathBuf,
    pub address: PathBuf,
    executable: Option<PathBuf>,
    process: Process,
}

impl Containerd {
    /// Hints come first, then the running daemon's own command line, then the defaults.
    pub fn find(hints: &Hints) -> Self {
        let generated = OWNERS
            .map(generated_config)
            .into_iter()
            .find(|it| it.exists());
        let config = hints.config.clone().or(generated);
        let address = hints.address.clone().unwrap_or_else(|| {
            configured_address(config.as_deref().unwrap_or(Path::new(DEFAULT_CONFIG)))
                .unwrap_or(DEFAULT_ADDRESS.into())
        });
        let process = Process::listening_on(&address).unwrap_or_default();
        Self {
            config: (hints.config.clone())
                .or(process.path_flag(&["config", "c"]))
                .or(config)
                .unwrap_or(DEFAULT_CONFIG.into()),
            executable: (hints.executable.clone())
                .or(process.executable.clone())
                .or_else(|| cdi::find_program("containerd")),
            address,
            process,
        }
    }

    pub fn binary(&self) -> Result<Binary> {
        let path = self.executable.as_deref().context(
            "containerd is neither running nor in PATH: name its binary with --containerd",
        )?;
        Binary::new(path)
    }

    pub fn connect(&self) -> Result<Daemon> {
        Daemon::connect(&self.address)
    }

    /// The handlers that the running daemon serves.
    pub fn served(&self) -> Result<Handlers> {
        self.connect()?.handlers()
    }

    pub fn tree(&self, overlay: &Overlay) -> Result<Tree> {
        Tree::load(&self.config, overlay)
    }

    /// The distribution that would overwrite any edit to the config.
    pub fn owner(&self) -> Option<&'static str> {
        (OWNERS.into_iter()).find(|owner| self.config == generated_config(owner))
    }

    /// The PATH in which the daemon's shims look for runc.
    pub fn search_path(&self) -> &str {
        self.process.variable("PATH").unwrap_or(cdi::STANDARD_PATH)
    }

    /// A variable that the daemon's shims inherit.
    pub fn variable(&self, name: &str) -> Option<OsString> {
        self.process.variable(name).map(Into::into)
    }

    /// The file of NVIDIA's that the daemon's shims read.
    pub fn toolkit_file(&self) -> PathBuf {
        Settings::toolkit_path_in(|name| self.variable(name))
    }

    /// The settings as the daemon's shims see them, which the caller's environment has no say in.
    pub fn settings(&self) -> Settings {
        Settings::load_from(&self.toolkit_file(), Path::new(Settings::PATH))
    }

    /// The folder that holds a bundle for each task, by namespace.
    pub fn bundles(&self) -> PathBuf {
        let configured = || {
            let tree = self.tree(&Overlay::new()).ok()?;
            let mut files = tree.files().iter().rev();
            files.find_map(|file| Effective::new(file.values.clone()).state_dir())
        };
        let state = self.process.path_flag(&["state"]).or_else(configured);
        (state.unwrap_or(DEFAULT_STATE.into())).join("io.containerd.runtime.v2.task")
    }
}

fn generated_config(owner: &str) -> PathBuf {
    format!("/var/lib/rancher/{owner}/agent/etc/containerd/config.toml").into()
}

fn configured_address(config: &Path) -> Option<PathBuf> {
    let tree = Tree::load(config, &Overlay::new()).ok()?;
    tree.files().iter().rev().find_map(|file| {
        let version_4 = ["plugins", "io.containerd.server.v1.grpc", "address"];
        let address =
            lookup(&file.values, &version_4).or(lookup(&file.values, &["grpc", "address"]));
        address?
            .as_str()
            .filter(|it| !it.is_empty())
            .map(PathBuf::from)
    })
}
