//! Finds the libraries of one directory and makes their soname links, by ldconfig's rules.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashMapExt};
use nix::dir::Type;

use super::conf::as_path;
use crate::formats::elf::{Elf, Library};
use crate::formats::ldcache::{Entry, compare_names};
use crate::pass::warnings::Warnings;
use crate::root::{Handle, Identity, Root, is_absent};

pub const HWCAPS_DIRECTORY: &str = "glibc-hwcaps";
/// Opening a file costs about as much as listing this many.
const COST_OF_OPENING: usize = 2;
/// With fewer files to open, a thread costs more than it saves.
const WORTH_LOOKING_AHEAD: usize = 100;

/// A library that the image's cache does not account for.
pub struct Found {
    pub soname: Vec<u8>,
    pub file: Vec<u8>,
    pub flags: u32,
    identity: Identity,
    /// `file` is the link that goes by the soname, or the one that `ld` uses.
    is_link: bool,
}

#[derive(Default)]
pub struct Scanned<'a> {
    pub reused: Vec<&'a Entry<'a>>,
    pub found: Vec<Found>,
    /// The sonames that more than one file claims.
    pub contested: Vec<Vec<u8>>,
    pub has_hwcaps: bool,
}

pub struct Scanner<'a> {
    root: &'a Root,
    /// The driver's folders.
    folders: &'a [PathBuf],
    /// A library and its links are read once.
    libraries: HashMap<Identity, Option<Library>>,
}

/// A name in the directory.
#[derive(Default)]
struct Name {
    is_link: bool,
    is_cached: bool,
    /// For a cached link: how many files that the cache does not list extend its name.
    versions: usize,
    accounted_for: bool,
}

type Names<'a> = HashMap<&'a [u8], Name>;

impl<'a> Scanner<'a> {
    pub fn new(root: &'a Root, folders: &'a [PathBuf]) -> Self {
        Self {
            root,
            folders,
            libraries: HashMap::new(),
        }
    }

    /// `cached` are the image's entries for this directory. `make_links` is false below
    /// `glibc-hwcaps`, where the cache names the files themselves.
    pub fn scan<'c>(
        &mut self,
        (path, directory): (&Path, &Handle),
        cached: &[&'c Entry<'c>],
        make_links: bool,
        warnings: &mut Warnings,
    ) -> io::Result<Scanned<'c>> {
        let listing = self.root.list(directory, |name| {
            is_library_name(name) || name == HWCAPS_DIRECTORY.as_bytes()
        })?;
        let mut names = Names::with_capacity(listing.len());
        for (name, file_type) in &listing {
            if matches!(file_type, Type::File | Type::Symlink) && name != HWCAPS_DIRECTORY {
                names.insert(
                    name.as_bytes(),
                    Name {
                        is_link: *file_type == Type::Symlink,
                        ..Name::default()
                    },
                );
            }
        }
        let owners = account_for(&mut names, cached);

        let mut queue: Vec<&[u8]> = names
            .iter()
            .filter(|(_, name)| !name.accounted_for)
            .map(|(file, _)| *file)
            .collect();
        if queue.len() >= WORTH_LOOKING_AHEAD {
            let _ = directory.look_ahead(queue.iter().rev().map(|it| it.to_vec()).collect());
        }
        let mut best: BTreeMap<Vec<u8>, Found> = BTreeMap::new();
        let (mut identities, mut contested) = (HashMap::new(), Vec::new());
        let mut files = HashMap::with_capacity(queue.len());
        while let Some(file) = queue.pop() {
            self.root.spend(COST_OF_OPENING)?;
            let identity = self.read((path, directory), &names, file, &mut files);
            let found = match identity.map(|it| self.describe(it?, file, names[file].is_link)) {
                Ok(Some(found)) => found,
                Err(error) if !is_absent(&error) => {
                    warnings.add(format!(
                        "update-ldcache: skipped {:?}: {error}",
                        path.join(as_path(file))
                    ));
                    continue;
                }
                _ => continue,
            };
            identities.insert(file, found.identity);
            // A newcomer claims a cached soname, so the present holder has to be compared with it.
            if let Some((&holder, _)) = names.get_key_value(&*found.soname) {
                for rival in [Some(holder), owners.get(holder).copied()]
                    .into_iter()
                    .flatten()
                {
                    if names
                        .get_mut(rival)
                        .is_some_and(|name| std::mem::take(&mut name.accounted_for))
                    {
                        queue.push(rival);
                    }
                }
            }
            let other = best.get(&found.soname);
            if other.is_some_and(|other| other.identity != found.identity) {
                contested.push(found.soname.clone());
            }
            if other.is_none_or(|other| found.is_better_than(other)) {
                best.insert(found.soname.clone(), found);
            }
        }

        let mut found: Vec<Found> = best.into_values().collect();
        // Others use a volume too, and the image alone has asked for it to be scanned.
        let may_write = self.folders.iter().any(|it| it == path)
            || !self.root.is_in_writable_volume(&directory.fd)?;
        for library in found.iter_mut().filter(|_| make_links) {
            let linked = identities.get(&*library.soname) == Some(&library.identity);
            let is_file = names
                .get(&*library.soname)
                .is_some_and(|name| !name.is_link);
            let link = path.join(as_path(&library.soname));
            // Where no link can be made, as in a volume, the cache names the file.
            if linked
                || is_file
                || may_write && self.root.symlink(as_path(&library.file), &link).is_ok()
            {
                library.file.clone_from(&library.soname);
            }
        }
        let is_reused = |entry: &&Entry| {
            names
                .get(entry.file)
                .is_some_and(|name| name.is_cached && name.accounted_for)
        };
        Ok(Scanned {
            reused: cached.iter().copied().filter(is_reused).collect(),
            found,
            contested,
            has_hwcaps: listing.iter().any(|(name, _)| name == HWCAPS_DIRECTORY),
        })
    }

    /// Reads the regular file that a name leads to, unless that has been done. `files` remembers
    /// the directory's own files.
    fn read<'n>(
        &mut self,
        (path, directory): (&Path, &Handle),
        names: &Names<'n>,
        mut file: &'n [u8],
        files: &mut HashMap<&'n [u8], Identity>,
    ) -> io::Result<Option<Identity>> {
        // Most links lead to a neighbour, and reading one costs far less than following it.
        if names[file].is_link {
            let target = directory.link_target(OsStr::from_bytes(file))?;
            file = names
                .get_key_value(target.as_bytes())
                .map_or(file, |(name, _)| name);
        }
        if let Some(identity) = files.get(file) {
            return Ok(Some(*identity));
        }
        let name = OsStr::from_bytes(file);
        let handle = match names[file].is_link {
            true => self.root.find(path.join(name))?,
            false => directory.child(name)?,
        };
        if !handle.is(nix::libc::S_IFREG) {
            return Ok(None);
        }
        let identity = handle.identity();
        if !self.libraries.contains_key(&identity) {
            let opened = self.root.open_regular(&handle)?;
            self.libraries
                .insert(identity, Elf::read(&opened).and_then(|elf| elf.library()));
        }
        files.insert(file, identity);
        Ok(Some(identity))
    }

    /// What a name stands for, if the file that it leads to is a library.
    fn describe(&self, identity: Identity, file: &[u8], is_link: bool) -> Option<Found> {
        let library = self.libraries[&identity].as_ref()?;
        let soname = library.soname.as_deref().unwrap_or(file);
        // The soname becomes the name of a link in this directory.
        if as_path(soname).file_name().map(OsStrExt::as_bytes) != Some(soname) {
            return None;
        }
        let is_link =
            is_link && (file == soname || file.ends_with(b".so") && soname.starts_with(file));
        let soname = if is_link { file } else { soname };
        Some(Found {
            soname: soname.to_owned(),
            file: file.to_owned(),
            flags: library.flags,
            identity,
            is_link,
        })
    }
}

impl Found {
    /// A file beats a link, and then the higher version wins.
    fn is_better_than(&self, other: &Self) -> bool {
        other
            .is_link
            .cmp(&self.is_link)
            .then_with(|| compare_names(&self.file, &other.file))
            .is_gt()
    }
}

/// Marks the names that need no opening, because the listing is what the cache leads one to expect:
///
/// - a cached file;
/// - a cached link `libz.so.1`, together with the one file such as `libz.so.1.3` that extends it;
/// - a cached link `libz.so`, beside a `libz.so.1` that is accounted for.
///
/// Returns the file of each link of the second kind.
fn account_for<'a>(names: &mut Names<'a>, cached: &[&Entry]) -> HashMap<&'a [u8], &'a [u8]> {
    if cached.is_empty() {
        return HashMap::new();
    }
    for entry in cached.iter().filter(|entry| entry.file == entry.soname) {
        if let Some(name) = names.get_mut(entry.file) {
            name.is_cached = true;
            name.accounted_for = !name.is_link;
        }
    }
    let files: Vec<&[u8]> = names
        .iter()
        .filter(|(_, name)| !name.is_link && !name.is_cached)
        .map(|(file, _)| *file)
        .collect();
    let mut owners = HashMap::with_capacity(files.len());
    for file in files {
        // Not "libcuda.so": it says nothing of the soname of a "libcuda.so.550.54".
        let mut links = shorter_names(file).take_while(|link| !link.ends_with(b".so"));
        if let Some(link) = links.find(|link| {
            names
                .get(link)
                .is_some_and(|name| name.is_cached && name.is_link)
        }) {
            names.entry(link).or_default().versions += 1;
            owners.insert(link, file);
        }
    }
    owners.retain(|link, _| names[link].versions == 1);
    for (link, file) in &owners {
        names.entry(link).or_default().accounted_for = true;
        names.entry(file).or_default().accounted_for = true;
    }
    for entry in cached {
        if let Some((
            &soname,
            Name {
                accounted_for: true,
                ..
            },
        )) = names.get_key_value(entry.file)
            && let Some(name) = shorter_names(soname)
                .find(|link| link.ends_with(b".so"))
                .and_then(|link| names.get_mut(link))
        {
            name.accounted_for |= name.is_cached;
        }
    }
    owners
}

/// `libz.so.1.3` gives `libz.so.1`, `libz.so` and `libz`.
fn shorter_names(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    (0..name.len())
        .rev()
        .filter(move |&end| name[end] == b'.')
        .map(move |end| &name[..end])
}

fn is_library_name(name: &[u8]) -> bool {
    let is_temporary = || {
        name.contains(&b';')
            || [&b".dpkg-new"[..], b".dpkg-tmp", b".#prelink#"]
                .iter()
                .any(|end| name.ends_with(end))
    };
    [&b"lib"[..], b"ld-", b"ld.so.", b"ld64.so."]
        .iter()
        .any(|start| name.starts_with(start))
        && name.windows(3).any(|part| part == b".so")
        && !is_temporary()
}
