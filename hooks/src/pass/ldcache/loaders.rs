//! Where a loader looks of its own accord.

use std::collections::{HashMap, HashSet};
use std::env::consts::ARCH;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use nix::libc;

use super::Request;
use super::conf::as_path;
use super::copies::Driver;
use super::musl::Musl;
use crate::formats::NATIVE_FLAGS;
use crate::formats::ldcache::{Entry, Variant};
use crate::root::Root;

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

/// What the image's loaders go by, when that cannot be written.
pub struct Frozen<'a> {
    pub cache: &'a [Entry<'a>],
    pub musl: Option<&'a Musl>,
}

/// For a container whose `/etc` cannot be written: links the driver's libraries where the loader
/// looks for them as it is. `entries` are sorted.
pub fn link_where_the_loader_looks(
    root: &Root,
    request: &Request,
    driver: &Driver,
    frozen: &Frozen,
    entries: &[Entry],
) -> Result<()> {
    let others = ["/lib64", "/usr/lib64", "/lib"].map(PathBuf::from);
    let mut candidates = multiarch_directories().into_iter().chain(others);
    let beside_glibc = candidates.find(|directory| root.has(directory.join("libc.so.6")));
    let has_glibc = beside_glibc.is_some() || frozen.musl.is_none();
    let default = beside_glibc.unwrap_or_else(|| "/usr/lib".into());

    let folders = request
        .folders
        .iter()
        .map(PathBuf::as_path)
        .chain(request.compat);
    let wanted: HashSet<_> = folders.filter_map(|it| root.identity(it)).collect();
    let is_native =
        |entry: &&Entry| entry.flags == NATIVE_FLAGS && entry.variant == Variant::Baseline;
    let cached = frozen.cache.iter().rev().filter(is_native);
    let cached: HashMap<_, _> = cached.map(|entry| (entry.soname, entry)).collect();
    let mut seen = HashSet::new();
    for entry in entries
        .iter()
        .filter(is_native)
        .filter(|entry| seen.insert(entry.soname))
    {
        if !root
            .identity(as_path(entry.directory))
            .is_some_and(|it| wanted.contains(&it))
        {
            continue;
        }
        let (library, name) = (entry.path(), entry.soname);
        let by_glibc = || {
            cached
                .get(name)
                .map(|it| it.path())
                .filter(|it| root.has(it))
        };
        let by_musl = frozen.musl.map(|musl| musl.present(root, name));
        for found in has_glibc.then(by_glibc).into_iter().chain(by_musl) {
            let is_taken = found.is_some();
            let link = found.unwrap_or_else(|| default.join(as_path(name)));
            let is_file = || {
                let present = root
                    .find(&default)
                    .and_then(|it| it.child(as_path(name).as_os_str()));
                present.is_ok_and(|present| !present.is(libc::S_IFLNK))
            };
            // Only a copy of the driver gives way.
            let stays = !driver.has(name) && (is_taken || is_file());
            if !stays && root.identity(&link) != root.identity(&library) {
                // The image's cache can name any file at all.
                ensure!(
                    link.ends_with(as_path(name)),
                    "the cache gives {link:?} in place of {library:?}"
                );
                root.symlink(&library, &link)
                    .with_context(|| format!("cannot link {link:?} to {library:?}"))?;
            }
        }
    }
    Ok(())
}
