//! Mounts and unmounts a container's root. Everything here blocks, an unmount perhaps for minutes.

mod idmap;
mod loopback;

use std::fs::{self, DirBuilder};
use std::os::fd::AsFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use containerd_shim::mount::{mount_rootfs, umount_recursive};
use containerd_shim::protos::api::Mount;
use nix::errno::Errno;
use nix::mount::{MntFlags, MsFlags, umount2};

use crate::sys::caller::Caller;
use crate::sys::{self, program};
use crate::task::bundle::Bundle;
use idmap::IdMaps;
pub use idmap::{HOLD_NAMESPACE_ACTION, hold_namespace};
use loopback::LoopDevice;

const BUSY_RETRIES: u32 = 50;
const BUSY_INTERVAL: Duration = Duration::from_millis(50);
/// From about this size `mount_rootfs` shortens the layers' paths by changing its thread's directory.
const LONG_OPTIONS: usize = 3072;

/// After a failure, call `unmount`.
pub fn mount(bundle: &Bundle, mounts: &[Mount], caller: &Caller) -> Result<()> {
    let root = bundle.rootfs();
    if !mounts.is_empty() {
        DirBuilder::new()
            .recursive(true)
            .mode(0o711)
            .create(&root)?;
    }
    for mount in mounts {
        let attach = || mount_one(bundle, mount, &target_in(&root, &mount.target)?, caller);
        attach().with_context(|| {
            format!(
                "mount {} {:?} as the root filesystem in {root:?}",
                mount.type_, mount.source
            )
        })?;
    }
    Ok(())
}

/// The image's own links cannot lead outside the root.
fn target_in(root: &Path, target: &str) -> Result<PathBuf> {
    if target.is_empty() {
        return Ok(root.into());
    }
    let handle = pathrs::Root::open(root)?.resolve(target)?;
    Ok(fs::read_link(sys::path_of(handle.as_fd()))?)
}

fn mount_one(bundle: &Bundle, mount: &Mount, target: &Path, caller: &Caller) -> Result<()> {
    if let Some(option) = mount
        .options
        .iter()
        .find(|it| it.starts_with("X-containerd."))
    {
        bail!(
            "the option {option:?} was left undone; enable containerd's mount manager, whose job it is"
        );
    }
    if let Some((kind @ ("fuse" | "fuse3"), subtype)) = mount.type_.split_once('.') {
        return mount_fuse(kind, subtype, mount, target, caller);
    }
    // Take out the options that `mount_rootfs` does not know, or gets wrong.
    let mut options = mount.options.clone();
    let maps = IdMaps::take(&mut options)?;
    let propagation: Vec<_> = options
        .iter()
        .filter_map(|option| propagation(option))
        .collect();
    let device = LoopDevice::if_asked(&mount.source, &options)?;
    let is_for_device = |option: &str| device.is_some() && loopback::OPTIONS.contains(&option);
    options.retain(|option| self::propagation(option).is_none() && !is_for_device(option));
    let source = device.as_ref().map_or(&mount.source, |device| &device.path);
    let attach = |options: &[String]| attach(&mount.type_, source, options, target);
    match maps {
        None => attach(&options)?,
        Some(maps) if mount.type_ == "overlay" => {
            maps.with_mapped_layers(bundle, options, attach)?
        }
        Some(maps) => attach(&options).and_then(|()| maps.remap(target))?,
    }
    for flags in propagation {
        nix::mount::mount(None::<&str>, target, None::<&str>, flags, None::<&str>)?;
    }
    Ok(())
}

fn propagation(option: &str) -> Option<MsFlags> {
    let (name, recursion) = match option.strip_prefix('r') {
        Some(name) => (name, MsFlags::MS_REC),
        None => (option, MsFlags::empty()),
    };
    let kind = match name {
        "private" => MsFlags::MS_PRIVATE,
        "shared" => MsFlags::MS_SHARED,
        "slave" => MsFlags::MS_SLAVE,
        "unbindable" => MsFlags::MS_UNBINDABLE,
        _ => return None,
    };
    Some(kind | recursion)
}

fn attach(kind: &str, source: &str, options: &[String], target: &Path) -> Result<()> {
    let mount = || Ok(mount_rootfs(Some(kind), Some(source), options, target)?);
    if options.iter().map(String::len).sum::<usize>() < LONG_OPTIONS {
        return mount();
    }
    // The library ends the whole process if it cannot enter the layers' common parent.
    for layer in lower_directories(options) {
        ensure!(
            Path::new(layer).is_dir(),
            "layer {layer:?} is missing; pull the image again"
        );
    }
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, mount)?;
        thread
            .join()
            .map_err(|_| anyhow!("the mounting thread panicked"))?
    })
}

/// An overlay's layers. Two colons, which set data-only layers apart, give no entry.
fn lower_directories(options: &[String]) -> impl Iterator<Item = &str> {
    let lists = options
        .iter()
        .filter_map(|option| option.strip_prefix("lowerdir="));
    lists
        .flat_map(|list| list.split(':'))
        .filter(|layer| !layer.is_empty())
}

fn mount_fuse(
    kind: &str,
    subtype: &str,
    mount: &Mount,
    target: &Path,
    caller: &Caller,
) -> Result<()> {
    let helper = format!("mount.{kind}");
    let mut command = program::command(&helper);
    command.arg(&mount.source).arg(target);
    command
        .args(mount.options.iter().flat_map(|option| ["-o", option]))
        .args(["-t", subtype]);
    let output = program::output(command, caller).with_context(|| format!("run {helper}"))?;
    ensure!(
        output.status.success(),
        "{helper}: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(())
}

/// Does nothing where nothing is mounted.
pub fn unmount(bundle: &Bundle) -> Result<()> {
    unmount_tree(&bundle.rootfs()).and(unmount_tree(&idmap::mapped_layers(bundle)))
}

fn unmount_tree(root: &Path) -> Result<()> {
    // The mount table, long on a busy node, is read only if something is mounted further down.
    let flags = MntFlags::UMOUNT_NOFOLLOW;
    while umount2(root, flags).is_ok() {}
    let is_bare = |mut entries: fs::ReadDir| entries.next().is_none();
    match (umount2(root, flags), fs::read_dir(root).map(is_bare)) {
        (Err(Errno::ENOENT), _) | (Err(Errno::EINVAL), Ok(true)) => return Ok(()),
        _ => {}
    }
    let listed_as = fs::canonicalize(root).unwrap_or_else(|_| root.into());
    let mut retries = 0..BUSY_RETRIES;
    loop {
        match umount_recursive(listed_as.to_str(), flags.bits()) {
            Err(containerd_shim::Error::Nix(errno))
                if errno as i32 == libc::EBUSY && retries.next().is_some() =>
            {
                std::thread::sleep(BUSY_INTERVAL);
            }
            outcome => return outcome.with_context(|| format!("failed rootfs umount of {root:?}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_stays_inside_the_root() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path().canonicalize().unwrap();
        fs::create_dir(root.join("etc")).unwrap();
        std::os::unix::fs::symlink("/../../etc", root.join("link")).unwrap();
        assert_eq!(target_in(&root, "/link").unwrap(), root.join("etc"));
    }

    #[test]
    fn tells_propagation_from_other_options() {
        assert_eq!(
            propagation("rslave"),
            Some(MsFlags::MS_SLAVE | MsFlags::MS_REC)
        );
        assert_eq!(propagation("private"), Some(MsFlags::MS_PRIVATE));
        assert_eq!([propagation("rbind"), propagation("ro")], [None, None]);
    }
}
