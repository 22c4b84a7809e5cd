//! `mount_setattr`, which neither `nix` nor `rustix` has. All of the crate's unsafe code is here.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::libc;

pub fn set_attributes(
    tree: &OwnedFd,
    attributes: &libc::mount_attr,
    recursive: bool,
) -> nix::Result<()> {
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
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
