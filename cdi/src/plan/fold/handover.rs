//! Decides which mounts the pass makes. It needs a tenth of runc's time for each.

use std::path::{Component, Path};

use hooks::input::Bind;
use nix::libc::{MS_NODEV, MS_NOEXEC, MS_NOSUID, MS_RDONLY};
use nix::sys::statvfs::{FsFlags, statvfs};
use serde_json::Value;

use super::mounts::{DriverMounts, paths_of};
use crate::files::components;
use crate::oci::{MountView, OciConfig, Runtime, strings, text};
use crate::plan::layout::criu_can_name;

/// Takes as many mounts as it can from the end of the list.
///
/// The pass runs straight after the runtime's last mount, and keeps the order of those it takes. So
/// each covers or lands in the same others, whatever links the image holds. The only mounts that
/// may change places with them lie in the kernel's trees, where the image has no links.
///
/// The caller has ruled out a user namespace and other hooks, which could see the difference.
pub(super) fn take_over(
    mounts: &mut Vec<Value>,
    config: &OciConfig,
    runtime: Runtime,
    driver: &DriverMounts,
) -> Vec<Bind> {
    let root_propagation = text(&config.json()["linux"]["rootfsPropagation"]);
    let shares = |mount| MountView(mount).options().any(|it| it.ends_with("shared"));
    let shared = root_propagation.ends_with("shared") || mounts.iter().any(shares);
    // What the runtime will have done before the pass, though it is meant to come after.
    let mut ahead = match runtime {
        Runtime::KnownRunc => Vec::new(),
        Runtime::Crun(..) => protected_paths(config),
        // It may not run hooks among the container's mounts at all, as gVisor does not.
        Runtime::Other => return Vec::new(),
    };
    if shared || !config.has_own_namespace("mount") || !ahead.iter().all(|it| is_kernels(it)) {
        return Vec::new();
    }
    let mut taken = Vec::new();
    let mut keep = vec![true; mounts.len()];
    for (mount, keep) in mounts.iter().map(MountView).zip(&mut keep).rev() {
        let target = mount.target();
        let overlaps = |other: &Vec<_>| other.starts_with(&target) || target.starts_with(other);
        match plain_bind(mount, runtime, root_propagation).filter(|_| !ahead.iter().any(overlaps)) {
            Some(bind) => {
                *keep = false;
                let optional = driver.is_for_graphics(&bind.destination);
                taken.push(Bind { optional, ..bind });
            }
            None if is_kernels(&target) && !mount.destination().contains("..") => {
                ahead.push(target)
            }
            None => break,
        }
    }
    let mut keep = keep.into_iter();
    mounts.retain(|_| keep.next() == Some(true));
    taken.reverse();
    taken
}

/// crun masks these, or makes them read-only, before it runs hooks. runc does so afterwards.
fn protected_paths(config: &OciConfig) -> Vec<Vec<&str>> {
    let lists = ["maskedPaths", "readonlyPaths"].map(|list| &config.json()["linux"][list]);
    lists
        .into_iter()
        .flat_map(strings)
        .map(components)
        .collect()
}

fn is_kernels(path: &[&str]) -> bool {
    matches!(path, ["dev" | "proc" | "sys", ..])
}

/// The mount, if it is a bind mount that every runtime makes in the same way.
fn plain_bind(mount: MountView, runtime: Runtime, root_propagation: &str) -> Option<Bind> {
    let mut bind = paths_of(mount)?;
    let known_field =
        |field: &String| matches!(&**field, "destination" | "source" | "type" | "options");
    // runc fills /dev after its mounts, and has rules of its own for /proc.
    let special = ["/dev", "/proc"]
        .iter()
        .any(|directory| bind.destination.starts_with(directory));
    if special
        || bind.destination.parent().is_none()
        || !mount.0.as_object()?.keys().all(known_field)
        || !matches!(mount.mount_type(), "" | "bind" | "none")
        || bind
            .destination
            .components()
            .any(|part| part == Component::ParentDir)
        || !criu_can_name(&bind.destination)
    {
        return None;
    }
    let has = |wanted| mount.options().any(|option| option == wanted);
    bind.recursive = has("rbind");
    for option in mount.options() {
        match option {
            "bind" | "rbind" => {}
            "ro" => bind.restrictions |= MS_RDONLY,
            "nosuid" => bind.restrictions |= MS_NOSUID,
            "nodev" => bind.restrictions |= MS_NODEV,
            "noexec" => bind.restrictions |= MS_NOEXEC,
            "rprivate" => bind.private = true,
            "private" if !bind.recursive => bind.private = true,
            // Every mount that a source can lie in is a slave already.
            "rslave" if root_propagation == "rslave" && !has("rprivate") => {}
            "rw" if !has("ro") => {}
            _ => return None,
        }
    }
    // Runtimes disagree on whether a lone "rw" lifts the source's restrictions, and some versions of
    // crun lift them unasked.
    let ambiguous = (has("rw") || runtime.is_crun())
        && bind.restrictions == 0
        && !is_unrestricted(&bind.source);
    (!ambiguous).then_some(bind)
}

fn is_unrestricted(source: &Path) -> bool {
    let restrictions =
        FsFlags::ST_RDONLY | FsFlags::ST_NOSUID | FsFlags::ST_NODEV | FsFlags::ST_NOEXEC;
    statvfs(source).is_ok_and(|volume| !volume.flags().intersects(restrictions))
}
