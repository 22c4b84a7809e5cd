//! Bind mounts, made as runc makes them. Sources come from the input and never from the image.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::libc;
use nix::mount::{MsFlags, mount};
use nix::sys::stat::Mode;
use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};
use nix::sys::statvfs::fstatvfs;
use rustix::fs::CWD;
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};

use super::syscalls;
use crate::input::Bind;
use crate::input::PARAMS_PATH;
use crate::root::{Handle, Kind, Root, is_absent};

/// What a remount replaces. The first four have the same values as their `MS_*` namesakes.
const ALL_RESTRICTIONS: u64 = libc::MOUNT_ATTR_RDONLY
    | libc::MOUNT_ATTR_NOSUID
    | libc::MOUNT_ATTR_NODEV
    | libc::MOUNT_ATTR_NOEXEC
    | libc::MOUNT_ATTR_NOSYMFOLLOW;

enum Source {
    /// A detached mount that has its options already, so it is never visible without them.
    Tree(Handle),
    /// The source itself, on a kernel that has only `mount(2)`.
    Path(Handle),
}

pub fn bind(root: &Root, bind: &Bind) -> io::Result<()> {
    let source = Source::open(bind)?;
    let (Source::Tree(handle) | Source::Path(handle)) = &source;
    let kind = if handle.is(libc::S_IFDIR) {
        Kind::Directory
    } else {
        Kind::File
    };
    let (mut target, is_new) = root.find_or_make(&bind.destination, kind)?;
    if !is_new {
        target = refuse_special(root, Handle::new(target)?)?;
    }
    if kind == Kind::Directory {
        root.forget_directories();
    }
    source.attach(root, bind, &target)
}

/// runc goes on to trust the container's `/proc`, so it allows no mount there, and nor do we.
fn refuse_special(root: &Root, target: Handle) -> io::Result<OwnedFd> {
    if fstatfs(&target.fd)?.filesystem_type() == PROC_SUPER_MAGIC {
        return Err(io::Error::other("a link in the image leads into /proc"));
    }
    if target.identity() == root.find("/")?.identity() {
        return Err(io::Error::other(
            "a link in the image leads to the root itself",
        ));
    }
    Ok(target.fd)
}

/// Shows `copy` in place of the driver's parameters, if the container can see those at all.
pub fn cover_params(root: &Root, copy: &Path) -> io::Result<()> {
    let target = match root.find(PARAMS_PATH) {
        Err(error) if is_absent(&error) => return Ok(()),
        found => found?,
    };
    let bind = Bind {
        source: copy.to_owned(),
        destination: PathBuf::from(PARAMS_PATH),
        restrictions: libc::MS_RDONLY | libc::MS_NOSUID | libc::MS_NODEV | libc::MS_NOEXEC,
        private: true,
        ..Bind::default()
    };
    Source::open(&bind)?.attach(root, &bind, &target.fd)
}

impl Source {
    fn open(bind: &Bind) -> io::Result<Self> {
        if let Ok(tree) = detached_tree(bind) {
            return Ok(Self::Tree(tree));
        }
        // Old kernels and seccomp filters refuse in many ways. A real fault recurs on this path.
        let source = open(
            &bind.source,
            OFlag::O_PATH | OFlag::O_CLOEXEC,
            Mode::empty(),
        )?;
        Ok(Self::Path(Handle::new(source)?))
    }

    fn attach(&self, root: &Root, bind: &Bind, target: &OwnedFd) -> io::Result<()> {
        let source = match self {
            Self::Tree(tree) => {
                let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH
                    | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
                return Ok(move_mount(&tree.fd, c"", target, c"", flags)?);
            }
            Self::Path(source) => source,
        };
        let recursion = if bind.recursive {
            MsFlags::MS_REC
        } else {
            MsFlags::empty()
        };
        mount_by_descriptor(Some(&source.fd), target, MsFlags::MS_BIND | recursion)?;

        // `target` is now the file below the mount, so the mount has to be looked up.
        let mounted = root.find(&bind.destination)?;
        if mounted.identity() != source.identity() {
            return Err(io::Error::other("the mount point was moved meanwhile"));
        }
        if bind.private {
            mount_by_descriptor(None, &mounted.fd, MsFlags::MS_PRIVATE | recursion)?;
        }
        if bind.restrictions != 0 {
            let restrictions = MsFlags::from_bits_truncate(bind.restrictions);
            match remount(&mounted, restrictions) {
                // In a user namespace, the restrictions of the host's mounts cannot be lifted.
                Err(Errno::EPERM) => remount(&mounted, restrictions | restrictions_of(&mounted)?),
                remounted => remounted,
            }?;
        }
        Ok(())
    }
}

pub fn is_read_only(mount: &Handle) -> nix::Result<bool> {
    Ok(restrictions_of(mount)?.contains(MsFlags::MS_RDONLY))
}

pub fn make_writable(mount: &Handle) -> nix::Result<()> {
    remount(mount, restrictions_of(mount)? - MsFlags::MS_RDONLY)
}

fn restrictions_of(mount: &Handle) -> nix::Result<MsFlags> {
    // These four have the same values as their `ST_*` namesakes.
    let restrictions =
        MsFlags::MS_RDONLY | MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    Ok(MsFlags::from_bits_truncate(fstatvfs(&mount.fd)?.flags().bits()) & restrictions)
}

fn remount(mount: &Handle, restrictions: MsFlags) -> nix::Result<()> {
    mount_by_descriptor(
        None,
        &mount.fd,
        MsFlags::MS_BIND | MsFlags::MS_REMOUNT | restrictions,
    )
}

fn detached_tree(bind: &Bind) -> io::Result<Handle> {
    let mut flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    flags.set(OpenTreeFlags::AT_RECURSIVE, bind.recursive);
    let tree = Handle::new(open_tree(CWD, &bind.source, flags)?)?;
    let propagation = if bind.private { libc::MS_PRIVATE } else { 0 };
    let mut attributes = libc::mount_attr {
        attr_set: 0,
        attr_clr: 0,
        propagation,
        userns_fd: 0,
    };
    // Propagation applies to the whole tree, restrictions to its top alone.
    if bind.private && bind.recursive && tree.is(libc::S_IFDIR) {
        syscalls::set_attributes(&tree.fd, &attributes, true)?;
    }
    if bind.restrictions != 0 {
        attributes.attr_set = bind.restrictions;
        attributes.attr_clr = ALL_RESTRICTIONS & !bind.restrictions;
    }
    syscalls::set_attributes(&tree.fd, &attributes, false)?;
    Ok(tree)
}

fn mount_by_descriptor(
    source: Option<&OwnedFd>,
    target: &OwnedFd,
    flags: MsFlags,
) -> nix::Result<()> {
    let path = |fd: &OwnedFd| format!("/proc/self/fd/{}", fd.as_raw_fd());
    mount(
        source.map(path).as_deref(),
        &*path(target),
        None::<&str>,
        flags,
        None::<&str>,
    )
}
