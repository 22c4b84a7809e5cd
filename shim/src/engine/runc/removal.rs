//! For a dead container with no `poststop` hook, no RDT group and no systemd unit, `runc delete`
//! only removes the cgroups that runc recorded, and then the record.

use std::collections::BTreeMap;
use std::fs;
use std::io::{ErrorKind, Result};
use std::path::{Path, PathBuf};

use serde::Deserialize;

#[derive(Deserialize)]
struct State {
    cgroup_paths: BTreeMap<String, PathBuf>,
}

/// After a failure, such as on a cgroup that has children, `runc delete` can finish the job.
pub fn remove(state_directory: &Path) -> Result<()> {
    let state: State = serde_json::from_slice(&fs::read(state_directory.join("state.json"))?)?;
    for cgroup in state.cgroup_paths.values() {
        match fs::remove_dir(cgroup) {
            // Controllers can share a hierarchy.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            removed => removed?,
        }
    }
    fs::remove_dir_all(state_directory)
}
