//! A host's systemd and cgroups. Both are its own: a cgroup's path begins at the host's root.

use std::fs;
use std::path::Path;

use crate::{Host, settings};

const ROOT: &str = "/sys/fs/cgroup";

impl Host {
    /// Whether containers get their cgroups from systemd, and not by the cgroupfs driver.
    pub fn has_systemd_cgroups(&self) -> bool {
        self.systemd_cgroups
    }

    /// Runs `systemctl` with these shell words, asserts success and gives its output.
    #[track_caller]
    pub fn systemctl(&self, words: &str) -> String {
        self.sh(&format!("systemctl {words}"))
    }

    /// Makes systemd apply its own record of each unit's limits and devices again.
    #[track_caller]
    pub fn daemon_reload(&self) {
        // systemd writes to the cgroups after it has answered, and before it takes the next call.
        self.sh("systemctl daemon-reload; systemctl show --property Version");
    }

    /// The cgroup above the containers that no kubelet made, in the form that CRI takes.
    pub fn cgroup_parent(&self) -> String {
        let suffix = if self.systemd_cgroups { ".slice" } else { "" };
        format!("/{}{suffix}", self.name)
    }

    /// A `cgroupsPath` for such a container.
    pub fn cgroup(&self, id: &str) -> String {
        match self.systemd_cgroups {
            true => format!("{0}.slice:{0}:{id}", self.name),
            false => format!("/{}/{id}", self.name),
        }
    }

    /// The folder of a process's cgroup: for `controller` on cgroup v1, or its only one on v2.
    pub fn cgroup_of(&self, pid: u32, controller: &str) -> String {
        let controller = if settings::cgroup_v2() {
            ""
        } else {
            controller
        };
        // Only a reader inside the cgroup namespace is given the host's paths.
        let lines = self.sh(&format!("cat /proc/{pid}/cgroup"));
        let folder = lines.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let is_it = controllers.split(',').any(|name| name == controller);
            is_it.then(|| format!("{ROOT}/{controller}{path}"))
        });
        folder.expect("the machine has the controller")
    }

    /// On cgroup v1, systemd 252 moves a delegated scope's processes out of their device cgroup when
    /// it is the first in its slice to limit devices. In a pod, that first one is the sandbox. For
    /// the other containers it is this empty slice.
    pub(super) fn claim_device_controller(&self) {
        let slice = format!("{}-devices.slice", self.name);
        let unit = format!("/etc/systemd/system/{slice}");
        self.write(unit, "[Slice]\nDevicePolicy=strict\n");
        self.systemctl(&format!("start {slice}"));
    }

    /// The mount point of each hierarchy.
    pub(crate) fn hierarchies(&self) -> Vec<String> {
        let mounts = self.mounts().into_iter();
        mounts
            .filter(|mount| mount.contains(" - cgroup"))
            .filter_map(|mount| Some(mount.split(' ').nth(4)?.to_owned()))
            .filter(|target| target.starts_with(ROOT))
            .collect()
    }

    /// Every cgroup below `parent`, as a hierarchy and a path in it.
    pub(crate) fn cgroups_below(&self, parent: &str) -> Vec<(String, String)> {
        let mut found = Vec::new();
        for hierarchy in self.hierarchies() {
            let mut unread = vec![parent.to_owned()];
            while let Some(path) = unread.pop() {
                for name in folders(&self.reach(&format!("{hierarchy}{path}"))) {
                    unread.push(format!("{path}/{name}"));
                    found.push((hierarchy.clone(), format!("{path}/{name}")));
                }
            }
        }
        found
    }

    /// Makes a cgroup and those above it in every hierarchy, as the kubelet does for a pod.
    pub(crate) fn make_cgroup(&self, path: &str) {
        if let Some(slice) = slice_of(path) {
            self.systemctl(&format!("start {slice}"));
        }
        for hierarchy in self.hierarchies() {
            let mut folder = self.reach(&hierarchy);
            for name in path.split('/').skip(1) {
                let child = folder.join(name);
                // Another pod may have made it.
                let _ = fs::create_dir(&child);
                if hierarchy.ends_with("/cpuset") {
                    inherit_cpuset(&folder, &child);
                }
                folder = child;
            }
        }
    }

    /// Removes a cgroup that has no children.
    pub(crate) fn remove_cgroup(&self, path: &str) {
        if let Some(slice) = slice_of(path) {
            self.systemctl(&format!("stop {slice}"));
        }
        for hierarchy in self.hierarchies() {
            // systemd has removed it from the hierarchies that it manages.
            let _ = fs::remove_dir(self.reach(&format!("{hierarchy}{path}")));
        }
    }
}

fn slice_of(path: &str) -> Option<&str> {
    path.rsplit('/').next().filter(|it| it.ends_with(".slice"))
}

/// A new cpuset of cgroup v1 has no CPUs and no memory nodes.
fn inherit_cpuset(parent: &Path, child: &Path) {
    for file in ["cpuset.cpus", "cpuset.mems"] {
        fs::read(parent.join(file))
            .and_then(|list| fs::write(child.join(file), list))
            .expect("fill a cpuset");
    }
}

fn folders(parent: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|entry| entry.file_name().display().to_string())
}
