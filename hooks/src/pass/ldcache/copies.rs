//! Makes the host's driver win over any copy of it that the image carries.
//!
//! Nothing of the image's is removed, and no other library changes its rank.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashMapExt};

use super::Request;
use super::conf::as_path;
use super::musl::Musl;
use super::scan::Scanned;
use crate::formats::NATIVE_FLAGS;
use crate::formats::elf::Elf;
use crate::formats::ldcache::{Entry, Variant};
use crate::root::Root;

/// Holds a link for each name that a copy would have taken. It comes first in `ld.so.conf` and in
/// musl's path, so the container's own ldconfig keeps the choice.
pub const WINNERS_DIRECTORY: &str = "/usr/lib/cdi-shim-driver";

/// The files that the spec mounts, by their names up to `.so`.
pub struct Driver(HashMap<Vec<u8>, Vec<PathBuf>>);

/// A name that a copy would have taken, and the file that it must lead to.
pub struct Winner {
    name: Vec<u8>,
    file: PathBuf,
}

impl Driver {
    pub fn new(root: &Root, libraries: &[PathBuf]) -> Self {
        let mut driver = Self(HashMap::with_capacity(libraries.len()));
        for path in libraries {
            if !driver.add(path.clone()) {
                let listed = root
                    .open_directory(path)
                    .and_then(|it| root.list(&it, |_| true));
                for (name, _) in listed.unwrap_or_default() {
                    driver.add(path.join(name));
                }
            }
        }
        driver
    }

    /// Returns whether the path has a library's name.
    fn add(&mut self, path: PathBuf) -> bool {
        let stem = stem(bytes(path.file_name())).map(<[u8]>::to_owned);
        stem.map(|stem| self.0.entry(stem).or_default().push(path))
            .is_some()
    }

    /// Whether the driver has a library that goes by a name like this.
    pub fn has(&self, name: &[u8]) -> bool {
        stem(name).is_some_and(|stem| self.0.contains_key(stem))
    }

    /// Whether the scan alone shows that each of the driver's names has one file, read just now.
    pub fn is_unrivalled(&self, scans: &[&Scanned], entries: &[Entry]) -> bool {
        let repeats = entries.windows(2).filter(|it| it[0].soname == it[1].soname);
        let mut doubtful = (repeats.map(|pair| pair[0].soname))
            .chain(scans.iter().flat_map(|it| &it.reused).map(|it| it.soname))
            .chain(scans.iter().flat_map(|it| &it.contested).map(Vec::as_slice));
        !doubtful.any(|name| self.has(name))
    }

    /// The names for which a loader would find another file first. `entries` are sorted.
    pub fn winners(
        &self,
        root: &Root,
        request: &Request,
        entries: &[Entry],
        musl: Option<&Musl>,
    ) -> Vec<Winner> {
        let contest = |first: &Entry| {
            let name = first.soname;
            let files = self.0.get(stem(name)?)?;
            let by_musl = musl.and_then(|musl| musl.planned(root, name));
            let found = Vec::from_iter(
                [first.path()]
                    .iter()
                    .chain(&by_musl)
                    .map(|it| root.identity(it)),
            );
            let is_drivers = |found: &Option<_>| {
                found.is_some() && files.iter().any(|it| root.identity(it) == *found)
            };
            if request.compat.is_none() && found.iter().all(is_drivers) {
                return None;
            }
            let (file, soname) = files.iter().find_map(|file| {
                let soname = native_soname(root, file)?;
                // The name that `ld` uses stands for the soname.
                (soname == name || stem(&soname) == Some(name)).then_some((file, soname))
            })?;
            if soname != name && found.iter().all(is_drivers) {
                return None;
            }
            let compat = request.compat.map(|folder| folder.join(as_path(&soname)));
            let file = compat
                .filter(|it| root.has(it))
                .unwrap_or_else(|| file.clone());
            let wanted = root.identity(&file);
            let name = name.to_owned();
            found
                .iter()
                .any(|it| *it != wanted)
                .then_some(Winner { name, file })
        };
        let runs = entries.chunk_by(|a, b| a.soname == b.soname && a.flags == b.flags);
        runs.filter(|run| run[0].flags == NATIVE_FLAGS)
            .filter_map(|run| contest(&run[0]))
            .collect()
    }
}

/// Puts the winners in front of their rivals. The entries need sorting again.
pub fn promote<'a>(winners: &'a [Winner], entries: &mut Vec<Entry<'a>>) {
    let is_contested = |entry: &Entry| winners.iter().any(|it| it.name == entry.soname);
    // A library for a particular processor would come first wherever it stood.
    entries.retain(|entry| entry.variant == Variant::Baseline || !is_contested(entry));
    let promoted = winners.iter().map(|winner| Entry {
        soname: &winner.name,
        directory: bytes(winner.file.parent().map(Path::as_os_str)),
        file: bytes(winner.file.file_name()),
        flags: NATIVE_FLAGS,
        variant: Variant::Baseline,
    });
    entries.splice(..0, promoted);
}

/// Fills [`WINNERS_DIRECTORY`]. A link beside the winner that leads to a copy is turned as well.
pub fn link(root: &Root, winners: &[Winner]) -> io::Result<()> {
    for Winner { name, file } in winners {
        let beside = file.with_file_name(as_path(name));
        if root
            .identity(&beside)
            .is_some_and(|it| Some(it) != root.identity(file))
        {
            // Only a program that names this directory itself would notice a failure.
            _ = root.symlink(Path::new(file.file_name().unwrap_or_default()), &beside);
        }
        root.symlink(file, &Path::new(WINNERS_DIRECTORY).join(as_path(name)))?;
    }
    Ok(())
}

/// `libcuda.so.550.1` gives `libcuda.so`.
fn stem(name: &[u8]) -> Option<&[u8]> {
    let at = name.windows(3).position(|part| part == b".so")?;
    Some(&name[..at + 3])
}

fn bytes(text: Option<&OsStr>) -> &[u8] {
    text.unwrap_or_default().as_bytes()
}

fn native_soname(root: &Root, file: &Path) -> Option<Vec<u8>> {
    let opened = root.open_regular(&root.find(file).ok()?).ok()?;
    let library = Elf::read(&opened)?.library()?;
    let own_name = || bytes(file.file_name()).to_owned();
    (library.flags == NATIVE_FLAGS).then(|| library.soname.unwrap_or_else(own_name))
}
