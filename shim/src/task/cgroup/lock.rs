//! The first move of a process between cgroups waits for an RCU grace period, often 10 ms, and
//! moves that follow it closely do not. Moving the shim to the cgroup that it is in already lets
//! that wait pass while runc is still loading.

use super::hierarchy::Membership;

pub fn warm_cgroup_lock() {
    tokio::task::spawn_blocking(|| {
        let trees = Membership::all_of(std::process::id()).ok()?;
        // In these a move has no side effect.
        let is_inert =
            |tree: &&Membership| tree.is_v2() || tree.has("systemd") || tree.has("devices");
        let procs = trees
            .iter()
            .find(is_inert)?
            .directory()
            .file("cgroup.procs");
        std::fs::write(procs, "0").ok()
    });
}
