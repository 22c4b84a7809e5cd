//! Puts the holder in the cgroup that the runtime would have made for it.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::sys;
use crate::task::cgroup::systemd::{Scope, Variant};
use crate::task::cgroup::{CgroupPath, Membership, is_unified};

/// What containerd gives every sandbox, and its equivalent on cgroup v2.
pub const CPU_SHARES: u64 = 2;
const CPU_WEIGHT: u64 = 1;

pub async fn place(cgroup: &CgroupPath, id: &str, pid: u32) -> Result<()> {
    let unified = is_unified();
    if let Some(scope) = &cgroup.scope {
        scope.start(&properties(scope, id, pid, unified)).await?;
        ensure!(
            cgroup.holds(pid),
            "systemd put its scope in another cgroup than {:?}",
            cgroup.relative
        );
    }
    // On v1, systemd manages only some of the trees.
    let path = Path::new("/").join(&cgroup.relative);
    for tree in Membership::all_of(pid)? {
        if Path::new(&tree.path) != path {
            let directory = tree.mount.join(&cgroup.relative);
            make(&tree, &cgroup.relative, unified)
                .and_then(|()| limit(&tree, &directory, unified))
                .and_then(|()| fs::write(directory.join("cgroup.procs"), pid.to_string()))
                .with_context(|| format!("join the cgroup {directory:?}"))?;
        }
    }
    Ok(())
}

fn properties<'a>(
    scope: &'a Scope,
    id: &str,
    pid: u32,
    unified: bool,
) -> Vec<(&'static str, Variant<'a>)> {
    let (io_accounting, cpu) = match unified {
        true => ("IOAccounting", ("CPUWeight", CPU_WEIGHT.into())),
        false => ("BlockIOAccounting", ("CPUShares", CPU_SHARES.into())),
    };
    vec![
        ("Description", format!("cdi-shim sandbox {id}").into()),
        ("Slice", scope.slice.as_str().into()),
        ("PIDs", vec![pid].into()),
        ("Delegate", true.into()),
        ("DefaultDependencies", false.into()),
        ("MemoryAccounting", true.into()),
        ("CPUAccounting", true.into()),
        ("TasksAccounting", true.into()),
        (io_accounting, true.into()),
        cpu,
        ("DevicePolicy", "strict".into()),
        // For an empty list, systemd would log a warning with every pod.
        ("DeviceAllow", vec![("/dev/null", "r")].into()),
    ]
}

/// Makes each missing level, ready to hold a process.
fn make(tree: &Membership, relative: &Path, unified: bool) -> io::Result<()> {
    let mut parent = tree.mount.clone();
    for name in relative {
        if unified {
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

fn limit(tree: &Membership, directory: &Path, unified: bool) -> io::Result<()> {
    if unified {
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
