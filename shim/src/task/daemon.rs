//! containerd 2.0 to 2.2 start a shim just as 1.7 does, which fails on a reply that offers task v3.
//! With v3 a pod's further containers need no `start` and no `delete`, so it pays to find out.

use std::fs::File;

use object::read::elf::ElfFile64;
use object::{NativeEndian, Object, ObjectSection, ReadCache};

const MODULE: &[u8] = b"\tgithub.com/containerd/containerd/v2/cmd/containerd\n";

/// Only on proof: Go records the main package in the running daemon's own file.
pub fn daemon_takes_task_v3() -> bool {
    let is_version_2 = || {
        let daemon = File::open(format!("/proc/{}/exe", nix::unistd::getppid())).ok()?;
        let daemon = ReadCache::new(daemon);
        let elf = ElfFile64::<NativeEndian, _>::parse(&daemon).ok()?;
        let build_info = elf.section_by_name(".go.buildinfo")?.data().ok()?;
        Some(
            build_info
                .windows(MODULE.len())
                .any(|window| window == MODULE),
        )
    };
    is_version_2() == Some(true) && cdi::Settings::load_or_default().shortcuts
}
