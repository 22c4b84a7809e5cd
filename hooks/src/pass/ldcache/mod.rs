//! `update-ldcache`: makes the driver's libraries known to the container's dynamic loader.

pub mod conf;
mod copies;
mod loaders;
mod musl;
mod scan;

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use self::conf::{as_path, one_a_line};
use self::copies::{Driver, WINNERS_DIRECTORY};
use self::loaders::Frozen;
use self::musl::Musl;
use self::scan::{HWCAPS_DIRECTORY, Scanned, Scanner};
use crate::formats::ldcache::{self as format, Entry, Variant};
use crate::pass::warnings::Warnings;
use crate::root::{Identity, Root, is_absent};

const CACHE_FILE: &str = "/etc/ld.so.cache";

pub struct Request<'a> {
    pub folders: &'a [PathBuf],
    pub libraries: &'a [PathBuf],
    pub compat: Option<&'a Path>,
    pub reuse_cache: bool,
}

struct Directory<'a> {
    path: PathBuf,
    is_hwcaps: bool,
    scanned: Scanned<'a>,
}

pub fn update(root: &Root, request: &Request, warnings: &mut Warnings) -> Result<()> {
    let old_file = root.read(CACHE_FILE, format::MAX_SIZE).unwrap_or_default();
    let old = format::parse(&old_file).unwrap_or_default();
    let conf = conf::read(root, warnings);
    let system = loaders::system_directories(root);
    let mut known: HashSet<&PathBuf> = conf.directories.iter().chain(&system).collect();
    let unlisted: Vec<PathBuf> = request
        .folders
        .iter()
        .filter(|folder| known.insert(folder))
        .cloned()
        .collect();

    // The folders count even if the image's configuration does not include our files.
    let (early, late) = conf.directories.split_at(conf.folders_at.unwrap_or(0));
    let compat = request
        .compat
        .filter(|compat| !early.iter().any(|listed| listed == compat));
    let listed = [early, &unlisted, late, &system]
        .into_iter()
        .flatten()
        .map(PathBuf::as_path);

    let directories = scan_all(
        root,
        compat.into_iter().chain(listed),
        &old,
        request,
        warnings,
    )?;
    let mut entries: Vec<Entry> = directories.iter().flat_map(Directory::entries).collect();
    entries.extend(
        old.iter()
            .filter(|entry| entry.variant != Variant::Baseline)
            .cloned(),
    );
    format::sort(&mut entries);
    let musl = Musl::of(root, request, &unlisted, &system);
    let driver = Driver::new(root, request.libraries);
    let scans = Vec::from_iter(directories.iter().map(|it| &it.scanned));
    let winners = match musl.is_none() && driver.is_unrivalled(&scans, &entries) {
        true => Vec::new(),
        false => driver.winners(root, request, &entries, musl.as_ref()),
    };
    let contested = !winners.is_empty();
    if contested {
        copies::promote(&winners, &mut entries);
        format::sort(&mut entries);
    }
    let linked = copies::link(root, &winners);

    let written =
        write_if_changed(root, &old_file, &format::serialize(&entries)?).and_then(
            |()| match &musl {
                Some(_) if linked.is_err() => anyhow::bail!("cannot fill {WINNERS_DIRECTORY:?}"),
                Some(musl) => musl.write(root, contested.then_some(Path::new(WINNERS_DIRECTORY))),
                None => Ok(()),
            },
        );
    if let Err(error) = written {
        let frozen = Frozen {
            cache: &old,
            musl: musl.as_ref(),
        };
        loaders::link_where_the_loader_looks(root, request, &driver, &frozen, &entries)
            .with_context(|| {
                format!("{error:#}; nor can the libraries be linked where the loader looks")
            })?;
        warnings.add(format!(
            "update-ldcache: {error:#}; the loader finds the driver's libraries without it"
        ));
        return Ok(());
    }
    let mut recorded = record_folders(root, &conf, request, &unlisted).and(linked);
    if contested {
        recorded = recorded.and_then(|()| conf::prepend(root, WINNERS_DIRECTORY));
    }
    if let Err(error) = recorded {
        warnings.add(format!("update-ldcache: running ldconfig in the container will lose the driver's libraries: {error}"));
    }
    Ok(())
}

fn write_if_changed(root: &Root, old: &[u8], new: &[u8]) -> Result<()> {
    if old != new {
        root.write(CACHE_FILE, new, 0o644)
            .with_context(|| format!("cannot write {CACHE_FILE:?}"))?;
    }
    Ok(())
}

/// Scans each directory once, under its first name. After the listed ones come those that only the
/// image's cache knows, as after `ldconfig /opt/lib`, so that nothing stops loading.
fn scan_all<'a>(
    root: &Root,
    listed: impl Iterator<Item = &'a Path>,
    old: &'a [Entry<'a>],
    request: &Request,
    warnings: &mut Warnings,
) -> Result<Vec<Directory<'a>>> {
    let (cached_paths, mut cached) = by_directory(root, old);
    let mut scanner = Scanner::new(root, request.folders);
    let (mut seen_paths, mut seen) = (HashSet::new(), HashSet::new());
    let mut directories = Vec::new();
    let mut hwcaps = Vec::new();
    let mut visit = |path: &Path, is_hwcaps: bool, hwcaps: &mut Vec<PathBuf>| {
        let scanned = root.open_directory(path).and_then(|handle| {
            if !seen.insert(handle.identity()) {
                return Ok(());
            }
            let cached = cached
                .remove(&handle.identity())
                .filter(|_| request.reuse_cache)
                .unwrap_or_default();
            let scanned = scanner.scan((path, &handle), &cached, !is_hwcaps, warnings)?;
            if scanned.has_hwcaps && !is_hwcaps {
                hwcaps.push(path.join(HWCAPS_DIRECTORY));
            }
            directories.push(Directory {
                path: path.to_owned(),
                is_hwcaps,
                scanned,
            });
            Ok(())
        });
        if let Err(error) = scanned
            && !is_absent(&error)
        {
            warnings.add(format!("update-ldcache: skipped {path:?}: {error}"));
        }
        // Running out of allowance is the one failure that cannot be skipped.
        root.spend(path.as_os_str().len() / 64)
    };
    for path in listed
        .chain(cached_paths)
        .filter(|path| seen_paths.insert(path.as_os_str()))
    {
        visit(path, false, &mut hwcaps)?;
    }
    for parent in hwcaps {
        let names = root
            .open_directory(&parent)
            .and_then(|handle| root.list(&handle, |name| !name.starts_with(b".")));
        for (name, _) in names.unwrap_or_default() {
            visit(&parent.join(name), true, &mut Vec::new())?;
        }
    }
    root.spend(0)?;
    Ok(directories)
}

type Cached<'a> = HashMap<Identity, Vec<&'a Entry<'a>>>;

/// The directories that a cache names, and its entries for each.
fn by_directory<'a>(root: &Root, old: &'a [Entry<'a>]) -> (Vec<&'a Path>, Cached<'a>) {
    let mut paths = Vec::new();
    let mut identities = HashMap::new();
    let mut cached = Cached::new();
    let baseline: Vec<&Entry> = old
        .iter()
        .filter(|entry| entry.variant == Variant::Baseline)
        .collect();
    for run in baseline.chunk_by(|a, b| a.directory == b.directory) {
        let path = as_path(run[0].directory);
        let identity = identities.entry(run[0].directory).or_insert_with(|| {
            let found = root.find(path).ok().filter(|_| path.is_absolute())?;
            paths.push(path);
            Some(found.identity())
        });
        if let Some(identity) = identity {
            cached.entry(*identity).or_default().extend(run);
        }
    }
    (paths, cached)
}

impl Directory<'_> {
    fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let directory = self.path.as_os_str().as_bytes();
        let variant = match self.path.file_name() {
            Some(name) if self.is_hwcaps => Variant::Named(name.as_bytes()),
            _ => Variant::Baseline,
        };
        let reused = self
            .scanned
            .reused
            .iter()
            .map(|entry| (entry.soname, entry.file, entry.flags));
        let found = self
            .scanned
            .found
            .iter()
            .map(|found| (&*found.soname, &*found.file, found.flags));
        reused.chain(found).map(move |(soname, file, flags)| Entry {
            soname,
            directory,
            file,
            flags,
            variant,
        })
    }
}

/// Leaves the folders in the configuration, so that the container's own ldconfig keeps them.
fn record_folders(
    root: &Root,
    conf: &conf::Conf,
    request: &Request,
    unlisted: &[PathBuf],
) -> io::Result<()> {
    if conf.main_file_is_missing {
        root.write(conf::MAIN_FILE, conf::DEFAULT_CONTENT, 0o644)?;
    }
    if conf.folders_at.is_none() && (request.compat.is_some() || !unlisted.is_empty()) {
        conf::prepend(root, conf::INCLUDE_OURS)?;
    }
    if unlisted.is_empty() {
        return Ok(());
    }
    let earlier = root
        .read(conf::FOLDERS_FILE, conf::MAX_SIZE)
        .unwrap_or_default();
    let earlier = earlier.split(|&byte| byte == b'\n').map(as_path);
    root.write(
        conf::FOLDERS_FILE,
        &one_a_line(earlier.chain(unlisted.iter().map(PathBuf::as_path))),
        0o644,
    )
}

/// Puts the compatibility libraries first in the configuration, or takes out the choice that an
/// image inherited from the container it was made of.
pub fn record_compat(root: &Root, directory: Option<&Path>, warnings: &mut Warnings) {
    let recorded = match directory {
        Some(directory) => root.write(
            conf::COMPAT_FILE,
            &one_a_line([directory].into_iter()),
            0o644,
        ),
        None if root.has(conf::COMPAT_FILE) => root.remove(Path::new(conf::COMPAT_FILE)),
        None => Ok(()),
    };
    if let Err(error) = recorded {
        warnings.add(format!(
            "enable-cuda-compat: cannot update {:?}: {error}",
            conf::COMPAT_FILE
        ));
    }
}
