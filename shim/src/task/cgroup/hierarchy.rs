//! The node's cgroup trees: one on cgroup v2, and one for each group of controllers on v1.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};

use super::files::Directory;

const MOUNT_POINT: &str = "/sys/fs/cgroup";

pub fn is_unified() -> bool {
    statfs(MOUNT_POINT).is_ok_and(|mount| mount.filesystem_type() == CGROUP2_SUPER_MAGIC)
}

/// A mounted tree, and a process's place in it.
pub struct Membership {
    /// As in `cpu,cpuacct` or `systemd`. The v2 tree has none.
    controllers: String,
    pub mount: PathBuf,
    /// From the root of the tree, with a leading slash.
    pub path: String,
}

impl Membership {
    pub fn all_of(pid: u32) -> Result<Vec<Self>> {
        let table = fs::read_to_string(format!("/proc/{pid}/cgroup"))
            .with_context(|| format!("find the cgroup of process {pid}"))?;
        Ok(Self::parse(&table, Path::new(MOUNT_POINT), is_unified()))
    }

    fn parse(table: &str, root: &Path, unified: bool) -> Vec<Self> {
        let membership = |line: &str| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let controllers = controllers.trim_start_matches("name=");
            let mount = match (unified, controllers) {
                (true, "") => root.to_owned(),
                (true, _) => return None,
                (false, "") => find_mount(root, "unified")?,
                (false, _) => find_mount(root, controllers)?,
            };
            Some(Self {
                controllers: controllers.into(),
                mount,
                path: path.into(),
            })
        };
        table.lines().filter_map(membership).collect()
    }

    pub fn has(&self, controller: &str) -> bool {
        self.controllers.split(',').any(|name| name == controller)
    }

    pub fn is_v2(&self) -> bool {
        self.controllers.is_empty()
    }

    /// On a node that is itself a container, the mount shows only a subtree of the hierarchy.
    pub(super) fn directory(&self) -> Directory {
        let Self { mount, path, .. } = self;
        let tails = path.match_indices('/');
        let mut tails = tails.map(|(at, _)| mount.join(&path[at + 1..])).peekable();
        let whole = tails.peek().unwrap_or(mount).clone();
        Directory::new(tails.find(|directory| directory.is_dir()).unwrap_or(whole))
    }
}

/// A mount's name may list its controllers in another order than the kernel does.
fn find_mount(root: &Path, controllers: &str) -> Option<PathBuf> {
    let is_mounted = |mount: &PathBuf| mount.join("cgroup.procs").exists();
    let first = controllers.split(',').next()?;
    let names_it = |entry: &fs::DirEntry| {
        let name = entry.file_name();
        name.to_string_lossy().split(',').any(|part| part == first)
    };
    Some(root.join(controllers)).filter(is_mounted).or_else(|| {
        let entries = fs::read_dir(root).ok()?.flatten().filter(names_it);
        entries.map(|entry| entry.path()).find(is_mounted)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(cgroups: &[&str]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for cgroup in cgroups {
            fs::create_dir_all(root.path().join(cgroup)).unwrap();
            fs::write(root.path().join(cgroup).join("cgroup.procs"), "").unwrap();
        }
        root
    }

    #[test]
    fn a_mount_is_found_whatever_the_order_of_its_controllers() {
        let root = tree(&["cpu,cpuacct", "systemd"]);
        let table = "3:cpuacct,cpu:/a\n2:memory:/a\n1:name=systemd:/a\n0::/a\n";
        let found = Membership::parse(table, root.path(), false);
        let mounts: Vec<_> = found.iter().map(|it| it.mount.clone()).collect();
        let expected = ["cpu,cpuacct", "systemd"].map(|name| root.path().join(name));
        assert_eq!(mounts, expected);
        assert!(found[0].has("cpu") && found[0].has("cpuacct"));
    }

    #[test]
    fn a_nested_node_drops_the_part_above_its_mount() {
        let root = tree(&["pods/c"]);
        let file = |path: &str| {
            let found = Membership::parse(&format!("0::{path}"), root.path(), true);
            found[0].directory().file("f")
        };
        assert_eq!(file("/docker/node/pods/c"), root.path().join("pods/c/f"));
        assert_eq!(file("/pods/gone"), root.path().join("pods/gone/f"));
    }
}
