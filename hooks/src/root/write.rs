//! Changes to a container's root.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::rc::Rc;
use std::time::UNIX_EPOCH;

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat, readlinkat, renameat};
use nix::sys::stat::{FchmodatFlags, Mode, fchmodat, mkdirat};
use nix::unistd::{UnlinkatFlags, symlinkat, unlinkat};

use super::volumes::steered;
use super::{HANDLE, Handle, Root, number};

/// Missing directories and dangling links on the way to one new path.
const MAX_DEPTH: usize = 128;
const NEW_FILE: OFlag = OFlag::O_CREAT.union(OFlag::O_EXCL).union(OFlag::O_CLOEXEC);

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    File,
    Directory,
}

impl Root {
    /// Returns what is at `path` and whether it is new. Like runc, this makes missing parents
    /// and the targets of dangling links.
    pub fn find_or_make(&self, path: &Path, kind: Kind) -> io::Result<(OwnedFd, bool)> {
        self.make(path, kind, 0)
    }

    fn make(&self, path: &Path, kind: Kind, depth: usize) -> io::Result<(OwnedFd, bool)> {
        if depth > MAX_DEPTH {
            return Err(Errno::ELOOP.into());
        }
        let (Some(parent_path), Some(name)) = (path.parent(), path.file_name()) else {
            return Ok((self.resolve(path)?, false));
        };
        let parent = self.directory(parent_path, depth + 1)?;
        self.refuse_read_only(&parent)?;
        let made = match kind {
            Kind::File => openat(&parent, name, NEW_FILE, Mode::from_bits_truncate(0o644)),
            Kind::Directory => mkdirat(&parent, name, Mode::from_bits_truncate(0o755))
                .and_then(|()| openat(&parent, name, HANDLE | OFlag::O_DIRECTORY, Mode::empty())),
        };
        match made {
            Err(Errno::EEXIST) => match self.resolve(path) {
                Err(error) if error.kind() == ErrorKind::NotFound => self.make(
                    &parent_path.join(readlinkat(&parent, name)?),
                    kind,
                    depth + 1,
                ),
                found => Ok((found?, false)),
            },
            made => Ok((made?, true)),
        }
    }

    fn directory(&self, path: &Path, depth: usize) -> io::Result<Rc<OwnedFd>> {
        let path = if path.as_os_str().is_empty() {
            Path::new("/")
        } else {
            path
        };
        if let Some((last_path, last)) = &*self.last_directory.borrow()
            && last_path.as_os_str() == path.as_os_str()
        {
            return Ok(Rc::clone(last));
        }
        let directory = Rc::new(match self.resolve(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.make(path, Kind::Directory, depth)?.0
            }
            found => found?,
        });
        self.last_directory
            .replace(Some((path.to_owned(), Rc::clone(&directory))));
        Ok(directory)
    }

    /// To be called when a path may have come to mean another directory.
    pub fn forget_directories(&self) {
        self.last_directory.take();
    }

    /// Writes a new file. Whatever was there is replaced, never written through. It is no failure
    /// if that cannot be done and the path has this content already.
    pub fn write(&self, path: impl AsRef<Path>, content: &[u8], mode: u32) -> io::Result<()> {
        let path = path.as_ref();
        match self.write_anew(path, content, mode) {
            Err(_)
                if self
                    .read(path, content.len())
                    .is_ok_and(|old| old == content) =>
            {
                Ok(())
            }
            written => written,
        }
    }

    fn write_anew(&self, path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
        let (parent, name) = self.place(path)?;
        self.refuse_read_only(&parent)?;
        self.replace(&parent, name, |temporary| {
            let flags = NEW_FILE | OFlag::O_WRONLY;
            File::from(openat(
                &parent,
                temporary,
                flags,
                Mode::from_bits_truncate(mode),
            )?)
            .write_all(content)
        })
    }

    /// Makes `link` a link to `target`, in place of any file or other link. It is no failure if
    /// that cannot be done and both lead to the same file already.
    pub fn symlink(&self, target: &Path, link: &Path) -> io::Result<()> {
        let agree = || {
            let wanted = self.identity(link.with_file_name("").join(target));
            wanted.is_some() && wanted == self.identity(link)
        };
        match self.link_anew(target, link) {
            Err(_) if agree() => Ok(()),
            linked => linked,
        }
    }

    fn link_anew(&self, target: &Path, link: &Path) -> io::Result<()> {
        let (parent, name) = self.place(link)?;
        match self
            .refuse_read_only(&parent)
            .and_then(|()| symlinkat(target, &parent, name))
        {
            Err(_) if readlinkat(&parent, name).is_ok_and(|old| old == target.as_os_str()) => {
                Ok(())
            }
            Err(Errno::EEXIST) => {
                self.forget_directories();
                self.replace(&parent, name, |temporary| {
                    Ok(symlinkat(target, &parent, temporary)?)
                })
            }
            made => Ok(made?),
        }
    }

    pub fn remove(&self, path: &Path) -> io::Result<()> {
        let (parent, name) = self.place(path)?;
        self.refuse_read_only(&parent)?;
        Ok(unlinkat(&parent, name, UnlinkatFlags::NoRemoveDir)?)
    }

    pub fn chmod(&self, path: &Path, mode: u32) -> io::Result<()> {
        let resolved = self.canonical(path)?;
        let (parent, name) = self.place(&resolved)?;
        let found = Handle::new(openat(&parent, name, HANDLE, Mode::empty())?)?;
        if found.stat.st_mode & 0o777 == mode {
            return Ok(());
        }
        if self.volumes.read_only.contains(&found.identity()) {
            return Err(Errno::EROFS.into());
        }
        if resolved != path
            && (self.volumes.writable.contains(&found.identity())
                || self.is_in_writable_volume(&parent)?)
        {
            return Err(steered());
        }
        self.refuse_read_only(&parent)?;
        let mode = Mode::from_bits_truncate(mode);
        Ok(fchmodat(
            &self.descriptors,
            &*number(&found.fd),
            mode,
            FchmodatFlags::FollowSymlink,
        )?)
    }

    /// The directory and the name for a change at this path.
    fn place<'a>(&self, path: &'a Path) -> io::Result<(Rc<OwnedFd>, &'a OsStr)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::EISDIR)?;
        let directory = self.directory(parent, 0)?;
        self.refuse_steered(&directory, parent)?;
        Ok((directory, name))
    }

    fn replace(
        &self,
        parent: &OwnedFd,
        name: &OsStr,
        create: impl Fn(&str) -> io::Result<()>,
    ) -> io::Result<()> {
        // Containers that share a volume may be here at once, and with the same process id.
        let temporary = format!(
            ".cdi-shim-{}",
            UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos()
        );
        create(&temporary)
            .and_then(|()| Ok(renameat(parent, &*temporary, parent, name)?))
            .inspect_err(|_| _ = unlinkat(parent, &*temporary, UnlinkatFlags::NoRemoveDir))
    }
}
