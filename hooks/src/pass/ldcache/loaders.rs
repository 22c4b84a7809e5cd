//! Where the loaders of glibc and musl look apart from the cache.

use std::collections::HashSet;
use std::env::consts::ARCH;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::libc;

use super::conf::{MAX_SIZE, as_path};
use super::{Request, one_a_line};
use crate::formats::NATIVE_FLAGS;
use crate::formats::ldcache::{Entry, Variant};
use crate::root::{Handle, Root, is_absent};

/// What musl searches as long as it has no path file.
const MUSL_DEFAULTS: &[u8] = b"/lib:/usr/local/lib:/usr/lib";

fn multiarch_directories() -> [PathBuf; 2] {
    ["/lib", "/usr/lib"].map(|parent| format!("{parent}/{ARCH}-linux-gnu").into())
}

/// The directories that the image's own ldconfig would scan without being told.
pub fn system_directories(root: &Root) -> Vec<PathBuf> {
    let mut directories = Vec::from(["/lib", "/usr/lib"].map(PathBuf::from));
    if root.has("/etc/debian_version") {
        directories.splice(..0, multiarch_directories());
    } else {
        directories.extend(["/lib64", "/usr/lib64"].map(PathBuf::from));
        if cfg!(target_arch = "x86_64") {
            directories.extend(["/libx32", "/usr/libx32"].map(PathBuf::from));
        }
    }
    directories
}

/// musl has no cache, only a list of directories.
pub fn extend_musl_path(
    root: &Root,
    request: &Request,
    unlisted: &[PathBuf],
    system: &[PathBuf],
) -> Result<()> {
    if !root.has(format!("/lib/ld-musl-{ARCH}.so.1")) {
        return Ok(());
    }
    let file = format!("/etc/ld-musl-{ARCH}.path");
    // The image's own list stays in front; musl's defaults come after the driver.
    let (own, defaults) = match root.read(&file, MAX_SIZE) {
        Err(error) if is_absent(&error) => (Vec::new(), MUSL_DEFAULTS),
        read => (
            read.with_context(|| format!("cannot read {file:?}"))?,
            &b""[..],
        ),
    };
    let split = |list| <[u8]>::split(list, |byte| b":\n".contains(byte)).map(as_path);
    let directories = (request.compat.into_iter().chain(split(&own)))
        .chain(unlisted.iter().map(PathBuf::as_path))
        .chain(split(defaults))
        .chain(request.folders.iter().chain(system).map(PathBuf::as_path));
    root.write(&file, &one_a_line(directories), 0o644)
        .with_context(|| format!("cannot write {file:?}"))
}

/// For a container whose `/etc` cannot be written: links the driver's libraries into a directory
/// that the loader searches of its own accord, and returns it. `entries` are sorted.
pub fn link_into_default_directory(
    root: &Root,
    request: &Request,
    entries: &[Entry],
) -> Result<PathBuf> {
    let others = ["/lib64", "/usr/lib64", "/lib"].map(PathBuf::from);
    let mut candidates = multiarch_directories().into_iter().chain(others);
    let default = candidates
        .find(|directory| root.has(directory.join("libc.so.6")))
        .unwrap_or_else(|| "/usr/lib".into());

    let identity = |path: &Path| root.find(path).ok().as_ref().map(Handle::identity);
    let wanted: HashSet<_> = request
        .folders
        .iter()
        .map(PathBuf::as_path)
        .chain(request.compat)
        .filter_map(identity)
        .collect();
    let mut seen = HashSet::new();
    let native = entries
        .iter()
        .filter(|entry| entry.flags == NATIVE_FLAGS && entry.variant == Variant::Baseline);
    for entry in native.filter(|entry| seen.insert(entry.soname)) {
        let directory = as_path(entry.directory);
        let (library, link) = (
            directory.join(as_path(entry.file)),
            default.join(as_path(entry.soname)),
        );
        if !identity(directory).is_some_and(|found| wanted.contains(&found))
            || identity(&library) == identity(&link)
        {
            continue;
        }
        let present = root
            .find(&default)
            .and_then(|parent| parent.child(as_path(entry.soname).as_os_str()));
        if present.ok().is_none_or(|present| present.is(libc::S_IFLNK)) {
            root.symlink(&library, &link)
                .with_context(|| format!("cannot link {link:?} to {library:?}"))?;
        }
    }
    Ok(default)
}
