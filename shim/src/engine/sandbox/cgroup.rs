//! Puts the holder in the cgroup that the runtime would have made for it.
//!
//! Moving a process waits for an RCU grace period. A process that is born in a v2 cgroup does not,
//! nor does a thread that moves itself on v1, so the holder takes those ways in.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::sys;
use crate::task::cgroup::{CgroupPath, Membership, is_unified};

/// What containerd gives every sandbox, and its equivalent on cgroup v2.
pub const CPU_SHARES: u64 = 2;
pub const CPU_WEIGHT: u64 = 1;

#[derive(Default)]
pub struct Entrance {
    /// The file `tasks` of each v1 tree.
    pub thread_lists: Vec<File>,
    unified: Option<File>,
}

impl Entrance {
    /// Makes the cgroup in every tree.
    pub fn make(cgroup: &CgroupPath) -> Result<Self> {
        let trees = Membership::all_of(1)?;
        let is_systemds_root = |tree: &Membership| tree.path == "/init.scope";
        ensure!(
            cgroup.scope.is_none() || trees.iter().any(is_systemds_root),
            "systemd's cgroups do not begin at the root"
        );
        // On v2, systemd alone sets the controllers and the limits of its cgroups.
        let owns_v2 = is_unified() && cgroup.scope.is_none();
        let mut entrance = Self::default();
        for tree in &trees {
            let directory = tree.mount.join(&cgroup.relative);
            let mut open = || -> io::Result<()> {
                make(tree, &cgroup.relative, owns_v2)?;
                limit(tree, &directory, owns_v2)?;
                match tree.is_v2() {
                    true => entrance.unified = Some(File::open(&directory)?),
                    false => entrance
                        .thread_lists
                        .push(File::create(directory.join("tasks"))?),
                }
                Ok(())
            };
            open().with_context(|| format!("make the cgroup {directory:?}"))?;
        }
        Ok(entrance)
    }

    pub fn unified(&self) -> Option<BorrowedFd<'_>> {
        self.unified.as_ref().map(AsFd::as_fd)
    }
}

/// Before Linux 5.7, no process can be born in a cgroup.
pub fn complete(cgroup: &CgroupPath, pid: u32) -> Result<()> {
    let is_outside = |tree: &&Membership| !Path::new(&tree.path).ends_with(&cgroup.relative);
    for tree in Membership::all_of(pid)?.iter().filter(is_outside) {
        let procs = tree.mount.join(&cgroup.relative).join("cgroup.procs");
        fs::write(&procs, pid.to_string()).with_context(|| format!("write {procs:?}"))?;
    }
    Ok(())
}

/// Makes each missing level, ready to hold a process.
fn make(tree: &Membership, relative: &Path, owns_v2: bool) -> io::Result<()> {
    let mut parent = tree.mount.clone();
    for name in relative {
        if owns_v2 {
            enable_controllers(&parent)?;
        }
        let child = parent.join(name);
        match fs::create_dir(&child) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            made => made?,
        }
        if tree.has("cpuset") {
            // A new cpuset is empty, and takes no process until it is filled.
            for file in ["cpuset.cpus", "cpuset.mems"] {
                if fs::read(child.join(file))?.trim_ascii().is_empty() {
                    fs::write(child.join(file), fs::read(parent.join(file))?)?;
                }
            }
        }
        parent = child;
    }
    Ok(())
}

/// One that cannot be enabled matters only if a limit needs it, and that write then fails.
fn enable_controllers(cgroup: &Path) -> io::Result<()> {
    let control = cgroup.join("cgroup.subtree_control");
    let enabled = fs::read_to_string(&control)?;
    for controller in fs::read_to_string(cgroup.join("cgroup.controllers"))?.split_whitespace() {
        if !enabled.split_whitespace().any(|name| name == controller) {
            let _ = fs::write(&control, format!("+{controller}"));
        }
    }
    Ok(())
}

fn limit(tree: &Membership, directory: &Path, owns_v2: bool) -> io::Result<()> {
    if owns_v2 {
        fs::write(directory.join("cpu.weight"), CPU_WEIGHT.to_string())?;
        sys::deny_all_devices(File::open(directory)?.as_fd())?;
    }
    if tree.has("cpu") {
        fs::write(directory.join("cpu.shares"), CPU_SHARES.to_string())?;
    }
    if tree.has("devices") {
        fs::write(directory.join("devices.deny"), "a")?;
    }
    Ok(())
}
