//! Keeps the pass, which is root, from changing a volume in ways that the pod did not ask for.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::openat;
use nix::sys::stat::{Mode, fstat};
use nix::sys::statvfs::{FsFlags, fstatvfs};

use super::{HANDLE, Identity, Root};

/// The sources of the container's bind mounts.
#[derive(Default)]
pub(super) struct Volumes {
    pub read_only: Vec<Identity>,
    pub writable: Vec<Identity>,
}

impl Root {
    /// From now on, nothing is changed in a read-only volume: crun makes it so only after the
    /// hooks. A writable one is changed only by a path that has no link in it.
    pub fn protect(&mut self, read_only: &[Identity], writable: &[Identity]) {
        (self.volumes.read_only, self.volumes.writable) = (read_only.into(), writable.into());
    }

    pub fn is_in_writable_volume(&self, directory: &OwnedFd) -> nix::Result<bool> {
        Ok(self
            .volume_around(directory, &self.volumes.writable)?
            .is_some())
    }

    pub(super) fn refuse_read_only(&self, directory: &OwnedFd) -> nix::Result<()> {
        match self.volume_around(directory, &self.volumes.read_only)? {
            Some(flags) if !flags.contains(FsFlags::ST_RDONLY) => Err(Errno::EROFS),
            _ => Ok(()),
        }
    }

    /// `directory` is what `path` has led to.
    pub(super) fn refuse_steered(&self, directory: &OwnedFd, path: &Path) -> io::Result<()> {
        if self.is_in_writable_volume(directory)? && self.path_of(directory)? != path {
            return Err(steered());
        }
        Ok(())
    }

    /// The flags of the volume, among these, that holds a directory. This climbs from the directory
    /// itself, since the image's links can disguise any path to it.
    fn volume_around(
        &self,
        directory: &OwnedFd,
        volumes: &[Identity],
    ) -> nix::Result<Option<FsFlags>> {
        if volumes.is_empty() {
            return Ok(None);
        }
        let identity = |fd: BorrowedFd| fstat(fd).map(|stat| (stat.st_dev, stat.st_ino));
        let root = self.own_identity;
        let shares_device = volumes.iter().any(|volume| volume.0 == root.0);
        let mut above: Option<OwnedFd> = None;
        loop {
            let current = above.as_ref().unwrap_or(directory);
            let here = identity(current.as_fd())?;
            if here == root || here.0 == root.0 && !shares_device {
                return Ok(None);
            }
            if volumes.contains(&here) {
                return Ok(Some(fstatvfs(current)?.flags()));
            }
            self.spend(1).map_err(|_| Errno::ELOOP)?;
            above = Some(openat(current, "..", HANDLE, Mode::empty())?);
        }
    }
}

pub(super) fn steered() -> io::Error {
    io::Error::new(
        ErrorKind::PermissionDenied,
        "a link in the image leads into a volume",
    )
}
