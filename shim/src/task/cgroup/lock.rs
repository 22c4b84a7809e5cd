//! The first move of a process between cgroups waits for an RCU grace period, often 10 ms, and
//! moves that follow it closely do not. Moving the shim to the cgroup that it is in already lets
//! that wait pass while runc is still loading.

use super::Cgroup;

pub fn warm_cgroup_lock() {
    tokio::task::spawn_blocking(|| {
        let procs = Cgroup::of(std::process::id()).ok()?.procs_file()?;
        std::fs::write(procs, "0").ok()
    });
}
