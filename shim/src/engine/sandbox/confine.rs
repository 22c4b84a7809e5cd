//! The holder's life from its clone to its exec.
//!
//! It is a copy of one thread of the shim, and the others may have held locks. So it only makes
//! system calls: it allocates nothing, and every string is ready beforehand.

use std::convert::Infallible;
use std::ffi::{CStr, CString};
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use anyhow::{Result, bail};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{self, DumpableBehavior, Gid, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets, CpuSet, LinkNameSpaceType};
use seccompiler::BpfProgram;
use tokio::io::AsyncReadExt;

use crate::sys::{self, Executable};

pub struct Confinement {
    pub network: Option<File>,
    /// Files under `/proc/sys`, and what to write to each.
    pub sysctls: Vec<(CString, String)>,
    pub root: CString,
    pub credentials: Credentials,
    pub filter: BpfProgram,
    pub program: Executable,
}

pub struct Credentials {
    pub uid: Uid,
    pub gid: Gid,
    pub groups: Vec<Gid>,
    pub bounding: CapabilitySet,
    pub capabilities: CapabilitySets,
}

/// Reported in place of an error number once the holder is confined.
const NO_ERROR: i32 = 0;

/// What the holder was doing, and how that failed.
type Failure<'a> = (&'a CStr, Errno);

fn step<T>(what: &CStr, outcome: Result<T, Errno>) -> Result<T, Failure<'_>> {
    outcome.map_err(|errno| (what, errno))
}

impl Confinement {
    /// Returns only after a failure, which it has then written to `channel` for [`report`].
    pub fn enter(&self, thread_lists: &[File], shims_end: &UnixStream, channel: &UnixStream) {
        // So that the channel ends if the shim dies.
        sys::close_in_clone(shims_end.as_fd());
        let Err((what, errno)) = self.steps(thread_lists, channel);
        let _ = rustix::io::write(channel, &errno.raw_os_error().to_ne_bytes());
        let _ = rustix::io::write(channel, what.to_bytes());
    }

    fn steps(
        &self,
        thread_lists: &[File],
        channel: &UnixStream,
    ) -> Result<Infallible, Failure<'_>> {
        step(c"leave the shim", leave_the_shim())?;
        for list in thread_lists {
            step(c"join the cgroup", rustix::io::write(list, b"0"))?;
        }
        if let Some(network) = &self.network {
            let joined = thread::move_into_link_name_space(
                network.as_fd(),
                Some(LinkNameSpaceType::Network),
            );
            step(c"join the network namespace", joined)?;
        }
        let slave = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
        step(c"make the mounts slaves", mount::mount_change(c"/", slave))?;
        if !self.sysctls.is_empty() {
            // The node's own may be read-only. This one goes with the old root.
            let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
            step(
                c"mount /proc",
                mount::mount(c"proc", c"/proc", c"proc", flags, None),
            )?;
        }
        for (file, value) in &self.sysctls {
            step(file, write_file(file, value))?;
        }
        step(c"enter the root", enter_root(&self.root))?;
        step(c"take the credentials", self.credentials.take())?;

        step(c"wait for the shim", wait_for_shim(channel))?;
        // As runc does, so that containerd's own affinity is not handed down.
        let mut every_cpu = CpuSet::new();
        (0..CpuSet::MAX_CPU).for_each(|cpu| every_cpu.set(cpu));
        let _ = thread::sched_setaffinity(None, &every_cpu);
        let filtered = seccompiler::apply_filter(&self.filter).map_err(|_| Errno::INVAL);
        step(c"load the seccomp filter", filtered)?;
        step(c"execute /pause", Err(self.program.execute()))
    }
}

/// Gives up what a child inherits: signal handlers, descriptors, the session and the keyring.
fn leave_the_shim() -> Result<(), Errno> {
    sys::reset_signals();
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    // Not the host's `/dev/null`, which could be reached through `/proc/1/fd`.
    let (empty, _) = pipe_with(PipeFlags::CLOEXEC)?;
    sys::keep_only_as_streams(empty.as_fd())?;
    sys::restore_own_file_limit()?;
    process::setsid()?;
    process::umask(Mode::WGRP | Mode::WOTH);
    match sys::join_new_keyring() {
        Err(Errno::NOSYS) => Ok(()),
        joined => joined,
    }
}

fn wait_for_shim(channel: &UnixStream) -> Result<(), Errno> {
    rustix::io::write(channel, &NO_ERROR.to_ne_bytes())?;
    match rustix::io::read(channel, &mut [0])? {
        0 => Err(Errno::PIPE),
        _ => Ok(()),
    }
}

fn write_file(file: &CStr, text: &str) -> Result<(), Errno> {
    let file = rustix::fs::open(file, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
    rustix::io::write(file, text.as_bytes()).map(drop)
}

/// Leaves the image's root as the only mount.
fn enter_root(root: &CStr) -> Result<(), Errno> {
    mount::mount_bind(root, root)?;
    let flags = MountFlags::BIND | MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV;
    mount::mount_remount(root, flags, c"")?;
    process::chdir(root)?;
    // This stacks the old root on the new one, from where it is detached.
    process::pivot_root(c".", c".")?;
    mount::unmount(c".", UnmountFlags::DETACH)?;
    process::chdir(c"/")
}

impl Credentials {
    fn take(&self) -> Result<(), Errno> {
        let all = (0..u64::BITS).map(|number| CapabilitySet::from_bits_retain(1 << number));
        for capability in all.filter(|&capability| !self.bounding.contains(capability)) {
            match thread::remove_capability_from_bounding_set(capability) {
                // The kernel has no higher one.
                Err(Errno::INVAL) => break,
                dropped => dropped?,
            }
        }
        thread::clear_ambient_capability_set()?;
        thread::set_keep_capabilities(true)?;
        thread::set_thread_groups(&self.groups)?;
        thread::set_thread_res_gid(self.gid, self.gid, self.gid)?;
        thread::set_thread_res_uid(self.uid, self.uid, self.uid)?;
        thread::set_capabilities(None, self.capabilities)?;
        thread::set_no_new_privs(true)
    }
}

/// For the shim: the holder's next report. False if it has executed or died without one.
pub async fn report(channel: &mut tokio::net::UnixStream) -> Result<bool> {
    let mut errno = [0; 4];
    if channel.read_exact(&mut errno).await.is_err() {
        return Ok(false);
    }
    let errno = i32::from_ne_bytes(errno);
    if errno == NO_ERROR {
        return Ok(true);
    }
    let mut what = String::new();
    let _ = channel.read_to_string(&mut what).await;
    bail!("{what}: {}", std::io::Error::from_raw_os_error(errno))
}
