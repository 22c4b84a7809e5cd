//! The folder that a driver is installed under. Its links are resolved inside it, since it may be
//! a container's root.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use glob::Pattern;
use hooks::Root;
use hooks::formats::NATIVE_FLAGS;
use hooks::formats::elf::{Elf, Library};

use super::options::under;

pub(crate) struct Tree {
    pub path: PathBuf,
    root: Root,
    /// Where the tree's `/usr` really lies. Bottlerocket keeps it in a folder that no image has.
    system_root: PathBuf,
    /// A library folder has thousands of names, and is searched several times.
    listings: RefCell<HashMap<PathBuf, Vec<String>>>,
}

/// A file of the driver.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Item {
    pub in_container: PathBuf,
    pub on_host: PathBuf,
}

impl Tree {
    pub fn open(path: PathBuf) -> io::Result<Self> {
        let root = Root::open(&path)?;
        let usr = root.canonical(Path::new("/usr")).unwrap_or_default();
        let system_root = usr.parent().unwrap_or(Path::new("/")).into();
        Ok(Self {
            path,
            root,
            system_root,
            listings: RefCell::default(),
        })
    }

    /// What `path` leads to. A container gets it under its real name.
    pub fn resolved(&self, path: impl AsRef<Path>) -> Option<Item> {
        let real = self.root.canonical(path.as_ref()).ok()?;
        let plain = real.strip_prefix(&self.system_root).unwrap_or(&real);
        Some(Item {
            in_container: Path::new("/").join(plain),
            on_host: under(&self.path, &real),
        })
    }

    /// The file that `path` leads to. A container gets it at `path`.
    pub fn file(&self, path: impl AsRef<Path>) -> Option<Item> {
        let found = self.resolved(&path).filter(|it| !it.on_host.is_dir())?;
        let in_container = path.as_ref().to_owned();
        // Only under another root can a link mean something else to the runtime that mounts it.
        let is_host = self.path == Path::new("/");
        Some(Item {
            on_host: if is_host {
                in_container.clone()
            } else {
                found.on_host
            },
            in_container,
        })
    }

    /// The paths in a folder whose names match one of the patterns, sorted.
    pub fn matches(&self, folder: &Path, patterns: &[impl AsRef<str>]) -> Vec<PathBuf> {
        let patterns = Vec::from_iter(patterns.iter().flat_map(|it| Pattern::new(it.as_ref())));
        let Some(real) = self.resolved(folder) else {
            return Vec::new();
        };
        let mut listings = self.listings.borrow_mut();
        let names = listings.entry(real.on_host).or_insert_with_key(|folder| {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            entries
                .filter_map(|entry| entry.file_name().into_string().ok())
                .collect()
        });
        let wanted = names
            .iter()
            .filter(|name| patterns.iter().any(|it| it.matches(name)));
        let mut paths = Vec::from_iter(wanted.map(|name| folder.join(name)));
        paths.sort_unstable();
        paths
    }

    /// The matching libraries in these folders, but for those built for another processor.
    pub fn libraries(&self, folders: &[PathBuf], patterns: &[impl AsRef<str>]) -> Vec<Item> {
        let paths = folders.iter().flat_map(|it| self.matches(it, patterns));
        let found = paths.filter_map(|path| self.resolved(path));
        let mut libraries = Vec::from_iter(found.filter(|it| it.on_host.is_file()));
        libraries.sort_unstable();
        libraries.dedup();
        libraries.retain(|it| it.elf().is_none_or(|elf| elf.flags == NATIVE_FLAGS));
        libraries
    }
}

impl Item {
    pub fn name(&self) -> &str {
        let name = self.in_container.file_name().unwrap_or_default();
        name.to_str().unwrap_or_default()
    }

    pub fn folder(&self) -> &Path {
        self.in_container.parent().unwrap_or(Path::new("/"))
    }

    pub fn elf(&self) -> Option<Library> {
        Elf::read(&File::open(&self.on_host).ok()?)?.library()
    }
}
