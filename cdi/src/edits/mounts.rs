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
use crate::config::{items, strings};
use crate::files::components;
use crate::spec::is_bind;

pub(super) fn apply(mounts: &[Mount], config: &mut Value) -> Result<(), Error> {
    if mounts.is_empty() {
        return Ok(());
    }
    let shared_root = has_shared_root(config);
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

pub(super) fn has_shared_root(config: &Value) -> bool {
    let propagation = config["linux"]["rootfsPropagation"].as_str();
    matches!(propagation, Some("shared" | "rshared"))
}

/// The shared volume on which a mount at `path` would be made, if any.
pub(super) fn shared_volume_at<'a>(config: &'a Value, path: &str) -> Option<&'a Value> {
    let target = components(path);
    let mounts = items(&config["mounts"]).iter();
    mounts
        .filter(|mount| target.starts_with(&destination(mount)))
        .max_by_key(|mount| destination(mount).len())
        .filter(|mount| is_shared(mount))
}

/// The option that decides a mount's propagation, without its `r`.
pub(super) fn propagation<'a>(options: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let kinds = options.map(|option| option.strip_prefix('r').unwrap_or(option));
    kinds
        .filter(|kind| matches!(*kind, "shared" | "slave" | "private" | "unbindable"))
        .last()
}

/// Under a shared root, a bind is the host's peer unless it says otherwise.
fn is_shared(mount: &Value) -> bool {
    let options = || strings(&mount["options"]);
    is_bind(mount["type"].as_str().unwrap_or_default(), options())
        && matches!(propagation(options()), None | Some("shared"))
}

pub(super) fn destination(mount: &Value) -> Vec<&str> {
    components(mount["destination"].as_str().unwrap_or_default())
}

/// In nearly every image `/var/run` is a link to `/run`.
fn under_run<'a>(path: &'a [&'a str]) -> &'a [&'a str] {
    match path {
        ["var", "run", ..] => &path[1..],
        _ => path,
    }
}
