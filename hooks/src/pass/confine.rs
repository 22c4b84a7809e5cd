//! Takes from the pass what it does not need, before it looks at the image.

use caps::{CapSet, Capability, CapsHashSet};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::stat::{Mode, umask};

/// Backstops behind the limits of each parser.
const LIMITS: [(Resource, u64); 2] = [
    (Resource::RLIMIT_CPU, 20),
    (Resource::RLIMIT_DATA, 512 << 20),
];

/// Must come before any capability is dropped. Until then, holding more capabilities than a root
/// sibling is all that keeps it out of our `/proc/<pid>/root`, which is the host's.
pub fn shut_out_siblings_and_set_limits() -> nix::Result<()> {
    prctl::set_dumpable(false)?;
    umask(Mode::from_bits_truncate(0o022));
    for (resource, limit) in LIMITS {
        let limit = limit.min(getrlimit(resource)?.1);
        setrlimit(resource, limit, limit)?;
    }
    Ok(())
}

/// Leaves the right to read and write files whoever owns them, and to change their modes.
pub fn keep_only_file_capabilities() -> Result<(), caps::errors::CapsError> {
    let needed = CapsHashSet::from([Capability::CAP_DAC_OVERRIDE, Capability::CAP_FOWNER]);
    let kept = &needed & &caps::read(None, CapSet::Effective)?;
    caps::set(None, CapSet::Effective, &kept)?;
    caps::set(None, CapSet::Permitted, &kept)
}

/// Whatever the pass does to mounts from now on ends with it.
pub fn enter_own_mount_namespace() -> nix::Result<()> {
    unshare(CloneFlags::CLONE_NEWNS)?;
    mount(
        None::<&str>,
        "/",
        None::<&str>,
        MsFlags::MS_REC | MsFlags::MS_PRIVATE,
        None::<&str>,
    )
}
