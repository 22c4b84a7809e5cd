//! The installed copy of the shim: replaced by rename.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::config::SHIM_NAME;
use crate::files;
use crate::program::{self, QUERY_LIMIT};

/// The shim that came with this command. It is read before any change of root.
pub fn bundled(named: Option<&Path>) -> Result<Vec<u8>> {
    let beside = || {
        let folder = std::env::current_exe().ok()?.parent()?.to_owned();
        let places = [folder.clone(), folder.join("../libexec/cdi-shim")];
        (places.into_iter().map(|it| it.join(SHIM_NAME))).find(|it| it.is_file())
    };
    let path = (named.map(Path::to_owned).or_else(beside))
        .or_else(|| cdi::find_program(SHIM_NAME))
        .with_context(|| {
            format!("{SHIM_NAME} is neither beside this program nor in PATH: name it with --shim")
        })?;
    fs::read(&path).with_context(|| format!("cannot read the shim {path:?}"))
}

/// A copy that is to be made.
#[derive(Clone, Serialize, Deserialize)]
pub struct ShimCopy {
    pub path: PathBuf,
    pub replaces: bool,
}

impl ShimCopy {
    /// `None` if the right file is there already.
    pub fn needed(path: &Path, content: &[u8]) -> Option<Self> {
        let present = fs::read(path).ok();
        (present.as_deref() != Some(content) || !open_to_all(path)).then(|| Self {
            path: path.to_owned(),
            replaces: present.is_some(),
        })
    }

    /// Pods start from this path at any moment, so the file is tried before it gets there.
    pub fn make(&self, content: &[u8]) -> Result<()> {
        let candidate = self.candidate();
        files::replace(&candidate, content, 0o755)?;
        program::run(Command::new(&candidate).arg("-v"), QUERY_LIMIT)
            .with_context(|| format!("the new shim does not run in {:?}", self.folder()))?;
        if self.replaces {
            files::remove(&self.previous())?;
            fs::hard_link(&self.path, self.previous()).context("cannot keep the old shim")?;
        }
        files::rename(&candidate, &self.path)
    }

    /// Brings the former shim back. A first copy stays: pods may have started from it.
    pub fn undo(&self) -> Result<()> {
        if self.replaces && self.previous().exists() {
            files::rename(&self.previous(), &self.path)?;
        }
        self.tidy()
    }

    pub fn tidy(&self) -> Result<()> {
        files::remove(&self.candidate())?;
        files::remove(&self.previous())
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    fn candidate(&self) -> PathBuf {
        files::beside(&self.path, "candidate")
    }

    fn previous(&self) -> PathBuf {
        files::beside(&self.path, "previous")
    }
}

/// runc runs the shim as a hook, which in a user namespace is an unprivileged user of the host.
pub fn ensure_reachable(path: &Path) -> Result<()> {
    ensure!(path.is_absolute(), "{path:?} is not an absolute path");
    let Some(existing) = path.ancestors().find(|it| it.exists()) else {
        return Ok(());
    };
    let resolved = existing.canonicalize()?;
    let mut steps = existing.ancestors().chain(resolved.ancestors());
    match steps.find(|it| !open_to_all(it)) {
        Some(closed) => bail!(
            "other users cannot execute or enter {closed:?}, so GPU pods in a user namespace \
             would fail: run chmod o+x on it, or choose another --bin-dir"
        ),
        None => Ok(()),
    }
}

fn open_to_all(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|it| it.permissions().mode() & 0o001 != 0)
}
