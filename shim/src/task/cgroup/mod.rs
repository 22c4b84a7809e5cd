//! Finds a process's cgroup and reads it. Only runc writes a container's limits.

mod files;
mod lock;
mod oom;
mod v1;
mod v2;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};

use crate::task::message::{self, Any};
use files::Directory;
pub use lock::warm_cgroup_lock;
pub use oom::OomWatch;

const MOUNT_POINT: &str = "/sys/fs/cgroup";

pub enum Cgroup {
    /// Each hierarchy's controllers, as in `cpu,cpuacct`, and the directory in it.
    V1(Vec<(String, Directory)>),
    V2(Directory),
}

impl Cgroup {
    pub fn of(pid: u32) -> Result<Self> {
        let membership = fs::read_to_string(format!("/proc/{pid}/cgroup"))
            .with_context(|| format!("find the cgroup of process {pid}"))?;
        let mut hierarchies = membership.lines().filter_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let controllers = controllers.trim_start_matches("name=");
            Some((
                controllers.to_owned(),
                locate(&Path::new(MOUNT_POINT).join(controllers), path),
            ))
        });
        if is_unified() {
            let unified = hierarchies.find(|(controllers, _)| controllers.is_empty());
            return Ok(Self::V2(unified.context("the process is in no cgroup")?.1));
        }
        Ok(Self::V1(
            hierarchies
                .filter(|(controllers, _)| !controllers.is_empty())
                .collect(),
        ))
    }

    /// Where one controller's files are.
    fn directory(&self, controller: &str) -> Option<&Directory> {
        match self {
            Self::V1(hierarchies) => (hierarchies.iter())
                .find(|(controllers, _)| controllers.split(',').any(|name| name == controller))
                .map(|(_, directory)| directory),
            Self::V2(directory) => Some(directory),
        }
    }

    /// The file that moves a process here, in a hierarchy where a move has no side effect.
    pub fn procs_file(&self) -> Option<PathBuf> {
        let directory = ["systemd", "devices"]
            .iter()
            .find_map(|name| self.directory(name))?;
        Some(directory.file("cgroup.procs"))
    }

    /// What is missing, such as a controller that is off, reads as zero.
    pub fn stats(&self) -> Any {
        match self {
            Self::V1(_) => message::pack("io.containerd.cgroups.v1", &v1::metrics(self)),
            Self::V2(directory) => {
                message::pack("io.containerd.cgroups.v2", &v2::metrics(directory))
            }
        }
    }
}

fn is_unified() -> bool {
    statfs(MOUNT_POINT).is_ok_and(|mount| mount.filesystem_type() == CGROUP2_SUPER_MAGIC)
}

/// On a node that is itself a container, the mount shows only a subtree of the hierarchy.
fn locate(mount: &Path, path: &str) -> Directory {
    let tails = path
        .match_indices('/')
        .map(|(slash, _)| mount.join(&path[slash + 1..]));
    let mut tails = tails.peekable();
    let whole = tails.peek().cloned().unwrap_or_else(|| mount.into());
    Directory::new(tails.find(|directory| directory.is_dir()).unwrap_or(whole))
}

/// Moves this process into `path`, in each hierarchy that has it.
pub fn join(path: &str) -> Result<()> {
    let mounts = match is_unified() {
        true => vec![PathBuf::from(MOUNT_POINT)],
        false => fs::read_dir(MOUNT_POINT)?
            .flatten()
            .map(|entry| entry.path())
            .collect(),
    };
    let files = mounts.iter().map(|mount| {
        mount
            .join(path.trim_start_matches('/'))
            .join("cgroup.procs")
    });
    let files: Vec<_> = files.filter(|file| file.exists()).collect();
    ensure!(
        !files.is_empty(),
        "ShimCgroup {path:?} does not exist; create it or correct the option"
    );
    files.iter().try_for_each(|file| {
        fs::write(file, "0").with_context(|| format!("join ShimCgroup {path:?} through {file:?}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nested_node_drops_the_part_above_its_mount() {
        let mount = tempfile::tempdir().unwrap();
        fs::create_dir_all(mount.path().join("pods/c")).unwrap();
        let file = |path| locate(mount.path(), path).file("f");
        assert_eq!(file("/docker/node/pods/c"), mount.path().join("pods/c/f"));
        assert_eq!(file("/pods/gone"), mount.path().join("pods/gone/f"));
    }
}
