//! Merges a spec's mounts with a config's, in an order that keeps them inside the container.
//!
//! With a bidirectional volume the runtime leaves the container's mounts in the host's peer groups.
//! Anything mounted on top of a shared bind then appears on the host too, and stays there.

use std::collections::HashSet;

use oci_spec::runtime::Mount;
use serde_json::Value;

use super::to_json;
use crate::Error;
use crate::files::components;
use crate::oci::{OciConfig, under_run};

pub(super) fn merged(mounts: &[Mount], config: &OciConfig) -> Result<Vec<Value>, Error> {
    if mounts.is_empty() {
        return Ok(config.mounts().map(|mount| mount.0.clone()).collect());
    }
    let shared_root = config.has_shared_root();
    let targets = mounts.iter().filter_map(|it| it.destination().to_str());
    let targets: Vec<_> = targets.map(components).collect();
    let replaced: HashSet<_> = targets.iter().collect();
    let own = config.mounts().map(|mount| (mount, mount.target()));
    let mut own: Vec<_> = own.filter(|(_, at)| !replaced.contains(at)).collect();
    // Parents come before their children.
    own.sort_by_key(|(_, target)| target.len());

    let first_shared = own
        .iter()
        .position(|(it, _)| shared_root && it.stays_shared());
    let place = |target: &[&str]| {
        let by_depth = own.partition_point(|(_, other)| other.len() <= target.len());
        // Whatever links the image has, a mount that is made before every shared volume cannot
        // land on one. It must still follow the private volume that it lies in.
        first_shared.map_or(by_depth, |first_shared| {
            let parent = own.iter().rposition(|(mount, other)| {
                !mount.stays_shared() && under_run(target).starts_with(under_run(other))
            });
            by_depth.min(first_shared.max(parent.map_or(0, |at| at + 1)))
        })
    };
    let mut ordered = Vec::with_capacity(own.len() + mounts.len());
    for (mount, target) in mounts.iter().zip(&targets) {
        ordered.push(((place(target), target.len()), to_json(mount)?));
    }
    ordered.extend(
        (0..)
            .map(|at| (at, usize::MAX))
            .zip(own.iter().map(|(it, _)| it.0.clone())),
    );
    ordered.sort_by_key(|(key, _)| *key);
    Ok(ordered.into_iter().map(|(_, mount)| mount).collect())
}
