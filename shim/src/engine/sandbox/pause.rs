//! Kubernetes' pause program, the only one that is known to live under the holder's filter.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use object::elf::PT_INTERP;
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Architecture, NativeEndian, Object, ObjectSection, ReadCache};
use rustix::fs::FileType;

use crate::sys::reaper::Child;

pub const PATH: &str = "/pause";
/// What `pause -v` begins with.
const VERSION_TEXT: &[u8] = b"pause.c ";
/// Its releases take under 1 MiB.
const MAX_SIZE: i64 = 4 << 20;
/// Enough for a pod that is limited to a hundredth of a core.
const TIME_TO_SET_UP: Duration = Duration::from_secs(5);
const NATIVE: Architecture = match cfg!(target_arch = "aarch64") {
    true => Architecture::Aarch64,
    false => Architecture::X86_64,
};

pub fn check_program(root: &Path) -> Result<()> {
    let check = || {
        let handle = pathrs::Root::open(root)?.resolve(PATH)?;
        let status = rustix::fs::fstat(&handle)?;
        ensure!(
            FileType::from_raw_mode(status.st_mode).is_file(),
            "it is not a regular file"
        );
        ensure!(status.st_size <= MAX_SIZE, "it is too large");
        let file = ReadCache::new(File::open(crate::sys::path_of(handle.as_fd()))?);
        let elf = ElfFile64::<NativeEndian, _>::parse(&file)?;
        let mut segments = elf.elf_program_headers().iter();
        let is_static = segments.all(|segment| segment.p_type(NativeEndian) != PT_INTERP);
        ensure!(
            is_static && elf.architecture() == NATIVE,
            "it is not a static native program"
        );
        let constants = elf
            .section_by_name(".rodata")
            .context("it has no constants")?;
        let version = memchr::memmem::find(constants.data()?, VERSION_TEXT);
        version.map(drop).context("it lacks the version text")
    };
    check().with_context(|| format!("{PATH} is not Kubernetes' pause program"))
}

/// Catching SIGCHLD is its last step of set-up, so one that the filter breaks never gets there. Blocks.
pub fn wait_until_ready(holder: &Child) -> Result<()> {
    let catches_sigchld = || {
        let status = fs::read_to_string(format!("/proc/{}/status", holder.pid())).ok()?;
        let caught = status
            .lines()
            .find_map(|line| line.strip_prefix("SigCgt:"))?;
        Some(u64::from_str_radix(caught.trim(), 16).ok()? & (1 << (libc::SIGCHLD - 1)) != 0)
    };
    let began = Instant::now();
    while catches_sigchld() != Some(true) {
        ensure!(!holder.has_exited(), "{PATH} exited at once");
        ensure!(
            began.elapsed() < TIME_TO_SET_UP,
            "{PATH} did not finish setting up"
        );
        std::thread::sleep(Duration::from_micros(50) + began.elapsed() / 8);
    }
    Ok(())
}
