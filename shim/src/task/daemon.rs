//! Which containerd started the shim, as far as that can be told.

use std::fs::File;

use object::read::elf::ElfFile64;
use object::{NativeEndian, Object, ObjectSection, ReadCache};

const MAIN_PACKAGE_2: &[u8] = b"\tgithub.com/containerd/containerd/v2/cmd/containerd\n";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Daemon {
    V1_6,
    /// Or a later one that is not proven to be so. It fails on a reply that offers task API v3.
    V1_7,
    /// Up to 2.2. With task API v3, a pod's further containers need no `start` and no `delete`.
    V2_0,
    /// And later. It says who it is when it starts a shim.
    V2_3,
}

impl Daemon {
    /// For the `start` action, whose parent is the daemon.
    pub fn identify(sent_bootstrap_message: bool) -> Self {
        if sent_bootstrap_message {
            Self::V2_3
        } else if std::env::var_os("MAX_SHIM_VERSION").is_none() {
            Self::V1_6
        } else if parent_is_version_2() == Some(true) && cdi::Settings::load_or_default().shortcuts
        {
            Self::V2_0
        } else {
            Self::V1_7
        }
    }

    /// 1.6.20, which Debian 12 and ACK Edge ship, closes a process's FIFOs as soon as it learns of
    /// the exit, and so loses what it has not read by then.
    pub fn may_close_output_early(self) -> bool {
        self == Self::V1_6
    }

    /// After a restart, 1.6 keeps the bundle of a create that it had begun, and its connection, for
    /// as long as the shim lives. It removes them only if `Connect` fails.
    pub fn takes_back_unmade_tasks(self) -> bool {
        self == Self::V1_6
    }
}

/// 2.0 to 2.2 start a shim just as 1.7 does, but Go records the main package in the daemon's file.
fn parent_is_version_2() -> Option<bool> {
    let daemon = File::open(format!("/proc/{}/exe", nix::unistd::getppid())).ok()?;
    let daemon = ReadCache::new(daemon);
    let elf = ElfFile64::<NativeEndian, _>::parse(&daemon).ok()?;
    let build_info = elf.section_by_name(".go.buildinfo")?.data().ok()?;
    Some(memchr::memmem::find(build_info, MAIN_PACKAGE_2).is_some())
}
