//! What the pass has to know about the container's mounts.

use std::collections::{HashMap, HashSet};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use hooks::input::{Bind, Step, only_graphics_needs};
use nix::libc::MS_RDONLY;
use serde_json::Value;

use crate::oci::MountView;
use crate::oci::edits::Edits;
use crate::plan::layout::LeftOut;

/// Tells the driver's mounts by their destinations.
#[derive(Default)]
pub(crate) struct DriverMounts {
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

    pub fn is_for_graphics(&self, destination: &Path) -> bool {
        self.has(destination) && only_graphics_needs(destination)
    }
}

/// The source and destination of a bind mount, if both are absolute.
pub(super) fn paths_of(mount: MountView) -> Option<Bind> {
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

/// The driver's files in the folders that the linker is told of, or folders that are all its own.
pub(crate) fn libraries(mounts: &[Value], steps: &[Step], driver: &DriverMounts) -> Vec<PathBuf> {
    let folders = steps.iter().find_map(|step| match step {
        Step::UpdateLdcache(folders) => Some(folders),
        _ => None,
    });
    let mut libraries = Vec::new();
    for mount in mounts.iter().map(MountView).filter(|it| it.is_bind()) {
        let destination = Path::new(mount.destination());
        for folder in folders.into_iter().flatten() {
            if destination.parent() == Some(folder) && mount.destination().contains(".so") {
                libraries.push(destination.to_owned());
            } else if folder.starts_with(destination) && driver.has(destination) {
                libraries.push(folder.clone());
            }
        }
    }
    libraries
}

/// Identifies what the container may read but not write.
pub(crate) fn read_only_sources(mounts: &[Value]) -> Vec<(u64, u64)> {
    sources(mounts.iter().map(MountView).filter(|it| it.is_read_only()))
}

pub(crate) fn writable_sources(mounts: &[Value]) -> Vec<(u64, u64)> {
    sources(
        mounts
            .iter()
            .map(MountView)
            .filter(|it| it.is_bind() && !it.is_read_only()),
    )
}

fn sources<'a>(mounts: impl Iterator<Item = MountView<'a>>) -> Vec<(u64, u64)> {
    let paths = mounts.map(|mount| Path::new(mount.source()));
    let found = paths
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
