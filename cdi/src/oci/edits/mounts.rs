//! Adds mounts to a config, in an order that keeps them inside the container.
//!
//! With a bidirectional volume the runtime leaves the container's mounts in the host's peer groups.
//! Anything mounted on top of a shared bind then appears on the host too, and stays there.

use std::collections::HashSet;
use std::mem;

use oci_spec::runtime::Mount;
use serde_json::Value;

use super::{list_at, to_json};
use crate::Error;
use crate::files::components;
use crate::oci::MountView;

pub(super) fn apply(mounts: &[Mount], shared_root: bool, config: &mut Value) -> Result<(), Error> {
    if mounts.is_empty() {
        return Ok(());
    }
    let list = list_at(config, &["mounts"])?;
    let targets = mounts.iter().filter_map(|it| it.destination().to_str());
    let targets: Vec<_> = targets.map(components).collect();
    let replaced: HashSet<_> = targets.iter().collect();
    let mut own = mem::take(list);
    own.retain(|mount| !replaced.contains(&destination(mount)));
    // Parents come before their children.
    own.sort_by_cached_key(|mount| destination(mount).len());

    let own_targets: Vec<_> = own.iter().map(destination).collect();
    let first_shared = own.iter().position(|it| shared_root && is_shared(it));
    let place = |target: &[&str]| {
        let by_depth = own_targets.partition_point(|other| other.len() <= target.len());
        // Whatever links the image has, a mount that is made before every shared volume cannot
        // land on one. It must still follow the private volume that it lies in.
        first_shared.map_or(by_depth, |first_shared| {
            let parent = own.iter().zip(&own_targets).rposition(|(mount, other)| {
                !is_shared(mount) && under_run(target).starts_with(under_run(other))
            });
            by_depth.min(first_shared.max(parent.map_or(0, |at| at + 1)))
        })
    };
    let mut ordered = Vec::with_capacity(own.len() + mounts.len());
    for (mount, target) in mounts.iter().zip(&targets) {
        ordered.push(((place(target), target.len()), to_json(mount)?));
    }
    ordered.extend((0..).map(|at| (at, usize::MAX)).zip(own));
    ordered.sort_by_key(|(key, _)| *key);
    list.extend(ordered.into_iter().map(|(_, mount)| mount));
    Ok(())
}

fn is_shared(mount: &Value) -> bool {
    MountView(mount).stays_shared()
}

fn destination(mount: &Value) -> Vec<&str> {
    MountView(mount).target()
}

/// In nearly every image `/var/run` is a link to `/run`.
fn under_run<'a>(path: &'a [&'a str]) -> &'a [&'a str] {
    match path {
        ["var", "run", ..] => &path[1..],
        _ => path,
    }
}
