//! The mount calls of Linux 5.12 that `nix` lacks. All of the crate's unsafe code is here.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::path::Path;

use nix::errno::Errno;
use nix::{NixPath, libc};

fn recursion(recursive: bool) -> libc::c_uint {
    if recursive {
        libc::AT_RECURSIVE as libc::c_uint
    } else {
        0
    }
}

/// A bind mount of `source` that is not attached anywhere yet.
pub fn clone_tree(source: &Path, recursive: bool) -> nix::Result<OwnedFd> {
    let flags = libc::OPEN_TREE_CLONE | libc::OPEN_TREE_CLOEXEC | recursion(recursive);
    // SAFETY: the kernel only reads the path, which is terminated and outlives the call.
    let result = source.with_nix_path(|path| unsafe {
        libc::syscall(libc::SYS_open_tree, libc::AT_FDCWD, path.as_ptr(), flags)
    })?;
    let fd = Errno::result(result)? as RawFd;
    // SAFETY: the call has just returned this descriptor, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

pub fn set_attributes(
    tree: &OwnedFd,
    attributes: &libc::mount_attr,
    recursive: bool,
) -> nix::Result<()> {
    let flags = libc::AT_EMPTY_PATH as libc::c_uint | recursion(recursive);
    let size = size_of_val(attributes);
    // SAFETY: the kernel reads the static path and `size` bytes of `attributes`, and keeps neither.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            tree.as_raw_fd(),
            c"".as_ptr(),
            flags,
            attributes,
            size,
        )
    };
    Errno::result(result).map(drop)
}

pub fn attach(tree: &OwnedFd, target: &OwnedFd) -> nix::Result<()> {
    let flags = libc::MOVE_MOUNT_F_EMPTY_PATH | libc::MOVE_MOUNT_T_EMPTY_PATH;
    let (tree, target, empty) = (tree.as_raw_fd(), target.as_raw_fd(), c"".as_ptr());
    // SAFETY: the only memory that the kernel reads is the static empty path.
    let result = unsafe { libc::syscall(libc::SYS_move_mount, tree, empty, target, empty, flags) };
    Errno::result(result).map(drop)
}
