//! What the pass has to know about the container's mounts, and which of them it makes.

use std::collections::{HashMap, HashSet};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use hooks::input::{Bind, only_graphics_needs};
use nix::libc::{MS_NODEV, MS_NOEXEC, MS_NOSUID, MS_RDONLY};
use nix::sys::statvfs::{FsFlags, statvfs};
use serde_json::Value;

use crate::oci::edits::Edits;
use crate::oci::{MountView, OciConfig, Runtime, text};
use crate::plan::layout::{LeftOut, criu_can_name};

/// Tells the driver's mounts by their destinations.
pub(super) struct DriverMounts {
    /// Those that the shim adds.
    added: HashSet<PathBuf>,
}

impl DriverMounts {
    pub fn new(edits: &Edits) -> Self {
        let added = edits.mounts.iter().map(|mount| mount.destination().clone());
        Self {
            added: added.collect(),
        }
    }

    /// Where containerd or NRI has injected a mount, there is only its name to go by.
    fn has(&self, destination: &Path) -> bool {
        let name = destination
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        name.contains("nvidia") || name.contains("nvoptix") || self.added.contains(destination)
    }

    fn is_for_graphics(&self, destination: &Path) -> bool {
        self.has(destination) && only_graphics_needs(destination)
    }
}

/// Takes the longest possible tail off the mounts, beginning at one of the driver's.
///
/// The pass runs straight after the runtime's last mount. So as long as it takes a tail, the
/// container's mounts are made in the very order of the config, and each covers or lands in the
/// same others whatever links the image holds.
///
/// The caller has ruled out a user namespace and other hooks, which could see the difference.
pub(super) fn take_over(
    mounts: &mut Vec<Value>,
    config: &OciConfig,
    runtime: Runtime,
    driver: &DriverMounts,
) -> Vec<Bind> {
    let shares = |mount| MountView(mount).options().any(|it| it.ends_with("shared"));
    let shared = text(&config.json()["linux"]["rootfsPropagation"]).ends_with("shared")
        || mounts.iter().any(shares);
    // Another runtime may not run hooks among the container's mounts at all, as gVisor does not.
    if runtime == Runtime::Other || !config.has_own_namespace("mount") || shared {
        return Vec::new();
    }
    let mut tail: Vec<Bind> = mounts
        .iter()
        .rev()
        .map_while(|it| plain_bind(MountView(it)))
        .collect();
    let first = tail.iter().rposition(|bind| driver.has(&bind.destination));
    tail.truncate(first.map_or(0, |first| first + 1));
    tail.reverse();
    for bind in &mut tail {
        bind.optional = driver.is_for_graphics(&bind.destination);
    }
    mounts.truncate(mounts.len() - tail.len());
    tail
}

/// The mount, if it is a bind mount that every runtime makes in the same way.
fn plain_bind(mount: MountView) -> Option<Bind> {
    let mut bind = paths_of(mount)?;
    let known_field =
        |field: &String| matches!(&**field, "destination" | "source" | "type" | "options");
    // runc fills /dev after its mounts, and has rules of its own for /proc.
    let special = ["/dev", "/proc"]
        .iter()
        .any(|directory| bind.destination.starts_with(directory));
    if special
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
fn paths_of(mount: MountView) -> Option<Bind> {
    let [source, destination] = [mount.source(), mount.destination()].map(Path::new);
    let is_bind = mount
        .options()
        .any(|option| matches!(option, "bind" | "rbind"));
    (is_bind && source.is_absolute() && destination.is_absolute()).then(|| Bind {
        source: source.to_owned(),
        destination: destination.to_owned(),
        ..Bind::default()
    })
}

/// Identifies what the container may read but not write.
pub(crate) fn read_only_sources(mounts: &[Value]) -> Vec<(u64, u64)> {
    let mounts = mounts.iter().map(MountView).filter(|it| it.is_read_only());
    let sources = mounts.map(|mount| Path::new(mount.source()));
    let found = sources
        .filter(|it| it.is_absolute())
        .filter_map(|it| it.metadata().ok());
    found.map(|found| (found.dev(), found.ino())).collect()
}

/// Each mount with the earlier one, if any, in which its mount point lies.
fn with_parents(mounts: &[Value]) -> impl Iterator<Item = (MountView<'_>, Option<MountView<'_>>)> {
    let mut earlier = HashMap::with_capacity(mounts.len());
    mounts.iter().map(MountView).map(move |mount| {
        let destination = mount.destination().trim_end_matches('/');
        let mut ancestors = destination
            .rmatch_indices('/')
            .map(|(end, _)| &destination[..end]);
        let parent = ancestors.find_map(|ancestor| earlier.get(ancestor).copied());
        earlier.insert(destination, mount);
        (mount, parent)
    })
}

/// The bind mounts with which the pass imitates the container's view before a restore.
pub(super) fn view_for_restore(mounts: &[Value]) -> Vec<Bind> {
    with_parents(mounts)
        .filter(|(_, parent)| parent.is_none_or(|parent| paths_of(parent).is_some()))
        .filter_map(|(mount, _)| {
            Some(Bind {
                recursive: true,
                restrictions: if mount.is_read_only() { MS_RDONLY } else { 0 },
                optional: true,
                ..paths_of(mount)?
            })
        })
        .collect()
}

/// Drops the driver's graphics files over which the runtime would fail the container.
pub(super) fn drop_impossible_graphics(
    mounts: &mut Vec<Value>,
    driver: &DriverMounts,
) -> Vec<LeftOut> {
    let is_missing = |path: &Path| {
        path.metadata()
            .is_err_and(|it| it.kind() == ErrorKind::NotFound)
    };
    let obstacle = |mount: MountView, parent: Option<MountView>| {
        let destination = Path::new(mount.destination());
        if !driver.is_for_graphics(destination) {
            return None;
        }
        // The sources of the mounts that the shim adds have been checked.
        if !driver.added.contains(destination) && is_missing(&paths_of(mount)?.source) {
            return Some(format!("{:?} is gone from the host", mount.source()));
        }
        let volume = paths_of(parent.filter(|parent| parent.is_read_only())?)?;
        let mount_point = volume
            .source
            .join(destination.strip_prefix(&volume.destination).ok()?);
        (is_missing(&mount_point) && !mount_point.is_symlink())
            .then(|| format!("the volume at {:?} is read-only", volume.destination))
    };
    let left_out: Vec<_> = with_parents(mounts)
        .map(|(mount, parent)| {
            let why = format!("graphics may not work: {}", obstacle(mount, parent)?);
            Some(LeftOut::new(mount.destination(), why))
        })
        .collect();
    let mut verdicts = left_out.iter();
    mounts.retain(|_| verdicts.next().is_some_and(Option::is_none));
    left_out.into_iter().flatten().collect()
}
