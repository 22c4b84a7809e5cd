//! System calls for a child that is cloned into new namespaces and then executes a program.
#![allow(unsafe_code)]

use std::ffi::{CString, NulError, c_char};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::null;

use nix::sched::CloneFlags;
use nix::sys::signal::{SigSet, SigmaskHow, sigprocmask};
use rustix::io::Errno;

fn last_errno() -> Errno {
    Errno::from_raw_os_error(nix::errno::Errno::last_raw())
}

fn checked(result: impl Into<libc::c_long>) -> Result<(), Errno> {
    if result.into() < 0 {
        Err(last_errno())
    } else {
        Ok(())
    }
}

const CLONE_INTO_CGROUP: u64 = 1 << 33;

/// As `fork`, into new namespaces, and into the v2 `cgroup` if the kernel can do that. `child` must
/// neither allocate nor take a lock.
pub(super) fn clone_process(
    namespaces: CloneFlags,
    cgroup: Option<BorrowedFd>,
    child: impl FnOnce(),
) -> io::Result<u32> {
    close_all_on_exec()?;
    let (flags, signal) = (namespaces.bits() as u64, libc::SIGCHLD as u64);
    let into_cgroup = cgroup.map(|cgroup| {
        // `clone_args`: the flags, three pointers, the signal, five more fields, and the cgroup.
        let cgroup = cgroup.as_raw_fd() as u64;
        let arguments = [
            flags | CLONE_INTO_CGROUP,
            0,
            0,
            0,
            signal,
            0,
            0,
            0,
            0,
            0,
            cgroup,
        ];
        // SAFETY: as below; the kernel only reads `arguments`.
        unsafe {
            libc::syscall(
                libc::SYS_clone3,
                &raw const arguments,
                size_of_val(&arguments),
            )
        }
    });
    // SAFETY: with no stack and no `CLONE_VM`, the child runs on a private copy of this thread. It
    // never returns into code that expects the other threads.
    let anywhere =
        || unsafe { libc::syscall(libc::SYS_clone, flags | signal, 0u64, 0u64, 0u64, 0u64) };
    match into_cgroup
        .filter(|&pid| pid != -1)
        .unwrap_or_else(anywhere)
    {
        -1 => Err(io::Error::last_os_error()),
        0 => {
            let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(child));
            // SAFETY: it ends the process without running any handler.
            unsafe { libc::_exit(1) }
        }
        pid => Ok(pid as u32),
    }
}

/// The shim's own descriptors have the flag already, but it may have inherited others.
fn close_all_on_exec() -> io::Result<()> {
    for entry in std::fs::read_dir("/proc/self/fd")? {
        if let Some(descriptor @ 3..) = entry?.file_name().to_str().and_then(|it| it.parse().ok()) {
            // SAFETY: the call takes no pointers, and fails harmlessly if the descriptor has closed.
            unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
    Ok(())
}

/// Closes the clone's copy of a descriptor.
pub fn close_in_clone(descriptor: BorrowedFd) {
    // SAFETY: a clone executes a program or exits, so the owner is never used or dropped in it.
    unsafe { libc::close(descriptor.as_raw_fd()) };
}

/// Makes `descriptor` all three standard streams. The rest close at the exec.
pub fn keep_only_as_streams(descriptor: BorrowedFd) -> Result<(), Errno> {
    // SAFETY: the call takes no pointers, and the standard streams stay open.
    (0..3).try_for_each(|stream| checked(unsafe { libc::dup2(descriptor.as_raw_fd(), stream) }))
}

/// Neither handles, ignores nor blocks any signal.
pub fn reset_signals() {
    for signal in 1..=libc::SIGRTMAX() {
        // SAFETY: the default action runs no code of ours.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    let _ = sigprocmask(SigmaskHow::SIG_SETMASK, Some(&SigSet::empty()), None);
}

pub fn join_new_keyring() -> Result<(), Errno> {
    let join = libc::KEYCTL_JOIN_SESSION_KEYRING;
    // SAFETY: a null name asks for a new keyring, so the kernel reads no memory.
    checked(unsafe { libc::syscall(libc::SYS_keyctl, join, null::<c_char>()) })
}

/// A program without arguments, in the form that `execve` takes.
pub struct Executable {
    path: CString,
    /// Points into `_variables`, and ends with null.
    environment: Vec<*const c_char>,
    _variables: Vec<CString>,
}

impl Executable {
    pub fn new(path: &str, variables: &[&str]) -> Result<Self, NulError> {
        let variables = variables.iter().map(|&variable| CString::new(variable));
        let variables: Vec<_> = variables.collect::<Result<_, _>>()?;
        let pointers = variables.iter().map(|variable| variable.as_ptr());
        Ok(Self {
            path: CString::new(path)?,
            environment: pointers.chain([null()]).collect(),
            _variables: variables,
        })
    }

    pub fn execute(&self) -> Errno {
        let arguments = [self.path.as_ptr(), null()];
        // SAFETY: both arrays end with null, and point to strings that `self` owns.
        unsafe {
            libc::execve(
                self.path.as_ptr(),
                arguments.as_ptr(),
                self.environment.as_ptr(),
            )
        };
        last_errno()
    }
}
