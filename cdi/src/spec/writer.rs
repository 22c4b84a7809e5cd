//! Tells whether a spec file is whole. Its first half can be a valid spec too.

use std::fs::{File, Metadata};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use nix::errno::Errno;
use nix::libc;

/// A writer may open a file that it changed this recently again at any moment.
const SETTLING_TIME: Duration = Duration::from_millis(100);
/// Whoever has left a file alone for this long has finished, even with the file still open.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Linux's number for it, which the `libc` crate lacks.
const F_SETSIG: libc::c_int = 10;

/// How likely it is that a file has more to come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Activity {
    Settled,
    /// Its writer may be pausing, but only the content can tell.
    Recent,
    JustChanged,
    /// Some process has it open for writing.
    Open,
}

impl Activity {
    /// By the metadata from just before `bytes_read` bytes were read.
    pub fn of(metadata: &Metadata, bytes_read: usize) -> Self {
        // A time far in the future comes from a clock that was set back, not from a write.
        let age = metadata
            .modified()
            .map(|it| it.elapsed().unwrap_or_else(|ahead| ahead.duration()));
        match age.unwrap_or(Duration::MAX) {
            _ if bytes_read as u64 != metadata.len() => Self::JustChanged,
            age if age < SETTLING_TIME => Self::JustChanged,
            age if age < LONGEST_PAUSE => Self::Recent,
            _ => Self::Settled,
        }
    }

    /// Also asks the kernel for writers, and looks whether one has finished since the read.
    pub fn confirmed(self, path: &Path, before: &Metadata) -> Self {
        if self == Self::Settled {
            return self;
        }
        let opened = File::options()
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(path);
        let stamp = |it: &Metadata| (it.len(), it.modified().ok());
        match opened {
            Ok(file) if has_writer(&file) => Self::Open,
            Ok(file)
                if file
                    .metadata()
                    .is_ok_and(|now| stamp(&now) == stamp(before)) =>
            {
                self
            }
            _ => Self::JustChanged,
        }
    }
}

/// The kernel refuses a read lease on a file that is open for writing. One that it grants ends
/// when `file` is closed.
#[allow(unsafe_code)]
fn has_writer(file: &File) -> bool {
    let set = |command, value: libc::c_int| {
        // SAFETY: both commands take a plain number, and the descriptor is open throughout.
        Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), command, value) })
    };
    // A writer that comes during the lease raises a signal, and the usual one would end the shim.
    let leased = set(F_SETSIG, libc::SIGURG).and_then(|_| set(libc::F_SETLEASE, libc::F_RDLCK));
    leased == Err(Errno::EAGAIN)
}
