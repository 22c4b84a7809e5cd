//! Decides which of the spec's mounts the pass makes. It needs a tenth of runc's time for each.

use std::collections::{HashMap, HashSet};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path};

use nix::libc::{MS_NODEV, MS_NOEXEC, MS_NOSUID, MS_RDONLY};
use nix::sys::statvfs::{FsFlags, statvfs};
use serde_json::Value;

use super::{FoldOptions, list, namespace, text};
use crate::criu;
use crate::input::Bind;
use crate::input::only_graphics_needs;

/// Takes the longest possible tail off the spec's mounts, beginning at one of the driver's.
///
/// The pass runs straight after runc's last mount. So as long as it takes a tail, the container's
/// mounts are made in the very order of the spec, and each covers or lands in the same others
/// whatever links the image holds. That is why a plain volume that follows them comes along.
///
/// The caller has ruled out a user namespace and other hooks, which could see the difference.
pub fn take_over(config: &mut Value, options: &FoldOptions) -> Vec<Bind> {
    let mounts = list(&config["mounts"]);
    let own_namespace =
        namespace(config, "mount").is_some_and(|found| text(&found["path"]).is_empty());
    let shared = text(&config["linux"]["rootfsPropagation"]).ends_with("shared")
        || mounts
            .iter()
            .flat_map(mount_options)
            .any(|option| option.ends_with("shared"));
    if !own_namespace || shared {
        return Vec::new();
    }

    let is_drivers = drivers_mounts(options);
    let is_ours = |bind: &Bind| bind.destination.to_str().is_some_and(&is_drivers);
    let mut tail: Vec<Bind> = mounts.iter().rev().map_while(plain_bind).collect();
    tail.truncate(tail.iter().rposition(is_ours).map_or(0, |first| first + 1));
    tail.reverse();
    for bind in &mut tail {
        bind.optional = is_ours(bind) && only_graphics_needs(&bind.destination);
    }
    if let Some(mounts) = config.get_mut("mounts").and_then(Value::as_array_mut) {
        mounts.truncate(mounts.len() - tail.len());
    }
    tail
}

/// Tells the driver's mounts by their destinations. Where containerd or NRI has injected them,
/// there is only the name to go by.
fn drivers_mounts(options: &FoldOptions) -> impl Fn(&str) -> bool {
    let added: HashSet<&str> = options.movable_mounts.iter().map(String::as_str).collect();
    move |destination| {
        let name = destination.rsplit('/').next().unwrap_or_default();
        added.contains(destination) || name.contains("nvidia")
    }
}

/// The mount, if it is a bind mount that every runtime makes in the same way.
fn plain_bind(mount: &Value) -> Option<Bind> {
    let mut bind = paths_of(mount)?;
    let known_field = |field: &String| {
        matches!(
            field.as_str(),
            "destination" | "source" | "type" | "options"
        )
    };
    // runc fills /dev after its mounts, and has rules of its own for /proc.
    let special = ["/dev", "/proc"]
        .iter()
        .any(|directory| bind.destination.starts_with(directory));
    if special
        || !mount.as_object()?.keys().all(known_field)
        || !matches!(text(&mount["type"]), "" | "bind" | "none")
        || bind
            .destination
            .components()
            .any(|part| part == Component::ParentDir)
        || !criu::can_name(&bind.destination)
    {
        return None;
    }
    let has = |wanted| mount_options(mount).any(|option| option == wanted);
    bind.recursive = has("rbind");
    for option in mount_options(mount) {
        match option {
            "bind" | "rbind" => {}
            "ro" => bind.restrictions |= MS_RDONLY,
            "nosuid" => bind.restrictions |= MS_NOSUID,
            "nodev" => bind.restrictions |= MS_NODEV,
            "noexec" => bind.restrictions |= MS_NOEXEC,
            "rprivate" => bind.private = true,
            "private" if !bind.recursive => bind.private = true,
            "rw" if !has("ro") => {}
            _ => return None,
        }
    }
    // Runtimes disagree on whether a lone "rw" lifts the source's restrictions.
    let ambiguous = has("rw") && bind.restrictions == 0 && !is_unrestricted(&bind.source);
    (!ambiguous).then_some(bind)
}

fn is_unrestricted(source: &Path) -> bool {
    let restrictions =
        FsFlags::ST_RDONLY | FsFlags::ST_NOSUID | FsFlags::ST_NODEV | FsFlags::ST_NOEXEC;
    statvfs(source).is_ok_and(|volume| !volume.flags().intersects(restrictions))
}

/// The source and destination of a bind mount, if both are absolute.
fn paths_of(mount: &Value) -> Option<Bind> {
    let [source, destination] =
        ["source", "destination"].map(|field| Path::new(text(&mount[field])));
    let is_bind = mount_options(mount).any(|option| matches!(option, "bind" | "rbind"));
    (is_bind && source.is_absolute() && destination.is_absolute()).then(|| Bind {
        source: source.to_owned(),
        destination: destination.to_owned(),
        ..Bind::default()
    })
}

fn mount_options(mount: &Value) -> impl DoubleEndedIterator<Item = &str> {
    list(&mount["options"]).iter().map(text)
}

fn is_read_only(mount: &Value) -> bool {
    mount_options(mount)
        .rfind(|option| matches!(*option, "ro" | "rro" | "rw"))
        .is_some_and(|last| last != "rw")
}

/// Identifies what the container may read but not write.
pub fn read_only_sources(config: &Value) -> Vec<(u64, u64)> {
    let mounts = list(&config["mounts"])
        .iter()
        .filter(|mount| is_read_only(mount));
    let sources = mounts
        .map(|mount| Path::new(text(&mount["source"])))
        .filter(|source| source.is_absolute());
    sources
        .filter_map(|source| source.metadata().ok())
        .map(|found| (found.dev(), found.ino()))
        .collect()
}

/// Each mount with the earlier one, if any, in which its mount point lies.
fn with_parents(mounts: &[Value]) -> impl Iterator<Item = (&Value, Option<&Value>)> {
    let mut earlier: HashMap<&str, &Value> = HashMap::with_capacity(mounts.len());
    mounts.iter().map(move |mount| {
        let destination = text(&mount["destination"]).trim_end_matches('/');
        let mut ancestors = destination
            .rmatch_indices('/')
            .map(|(end, _)| &destination[..end]);
        let parent = ancestors.find_map(|ancestor| earlier.get(ancestor).copied());
        earlier.insert(destination, mount);
        (mount, parent)
    })
}

/// The bind mounts with which the pass imitates the container's view before a restore.
pub fn view_for_restore(config: &Value) -> Vec<Bind> {
    with_parents(list(&config["mounts"]))
        .filter(|(_, parent)| parent.is_none_or(|parent| paths_of(parent).is_some()))
        .filter_map(|(mount, _)| {
            let restrictions = if is_read_only(mount) { MS_RDONLY } else { 0 };
            Some(Bind {
                recursive: true,
                restrictions,
                optional: true,
                ..paths_of(mount)?
            })
        })
        .collect()
}

/// Drops the driver's graphics files whose mount points would have to be made in a read-only
/// volume, such as one over `/etc`. runc would fail the container over them.
pub fn drop_impossible_graphics(
    config: &mut Value,
    options: &FoldOptions,
    warnings: &mut Vec<String>,
) {
    let is_drivers = drivers_mounts(options);
    let mut keep = Vec::new();
    for (mount, parent) in with_parents(list(&config["mounts"])) {
        let destination = text(&mount["destination"]);
        let volume = parent
            .filter(|parent| is_read_only(parent))
            .and_then(paths_of)
            .filter(|volume| {
                only_graphics_needs(Path::new(destination))
                    && is_drivers(destination)
                    && Path::new(destination)
                        .strip_prefix(&volume.destination)
                        .is_ok_and(|rest| {
                            volume
                                .source
                                .join(rest)
                                .symlink_metadata()
                                .is_err_and(|error| error.kind() == ErrorKind::NotFound)
                        })
            });
        keep.push(volume.is_none());
        warnings.extend(volume.map(|volume| {
            format!(
                "left out {destination:?}, which only graphics needs: the volume at {:?} is read-only",
                volume.destination
            )
        }));
    }
    if let Some(mounts) = config.get_mut("mounts").and_then(Value::as_array_mut) {
        let mut keep = keep.into_iter();
        mounts.retain(|_| keep.next().unwrap_or(true));
    }
}
