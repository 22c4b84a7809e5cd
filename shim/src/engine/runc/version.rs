//! Tells the runtimes whose insides we know from all others.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;

use anyhow::{Result, ensure};

use crate::engine::runc;
use crate::sys::caller::Caller;
use crate::sys::program;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runtime {
    /// runc 1.1 to 1.5.
    KnownRunc,
    Crun,
    /// Scripts too: what they do around runc must not be skipped.
    Other,
}

impl Runtime {
    /// Blocks.
    pub fn identify(program: &str) -> Self {
        version_line(program).map_or(Self::Other, |line| Self::from_version_line(&line))
    }

    fn from_version_line(line: &str) -> Self {
        let runc_minor = line
            .strip_prefix("runc version 1.")
            .and_then(|rest| rest.split_once('.'));
        match runc_minor {
            Some(("1" | "2" | "3" | "4" | "5", _)) => Self::KnownRunc,
            _ if line.starts_with("crun version ") => Self::Crun,
            _ => Self::Other,
        }
    }
}

/// Asking takes as long as a shortcut saves, so the answer is kept under the file's identity.
fn version_line(program: &str) -> Result<String> {
    let file = fs::metadata(program)?;
    let (device, inode, changed) = (file.dev(), file.ino(), (file.ctime(), file.ctime_nsec()));
    let name = format!("runtime-{device}-{inode}-{}.{}", changed.0, changed.1);
    let memory = crate::sys::run_directory()?.join(name);
    if let Ok(line) = fs::read_to_string(&memory) {
        return Ok(line);
    }
    let mut magic = [0; 4];
    File::open(program)?.read_exact(&mut magic)?;
    ensure!(magic == object::elf::ELFMAG, "not an ELF file");
    let mut command = runc::command(program);
    command.arg("--version");
    let output = program::output(command, &Caller::for_cleanup())?;
    ensure!(output.status.success(), "no version");
    let line = String::from_utf8(output.stdout)?
        .lines()
        .next()
        .unwrap_or_default()
        .to_owned();
    let _ = cdi::write_atomically(&memory, line.as_bytes());
    Ok(line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_versions_that_we_have_read_are_known() {
        for (line, runtime) in [
            ("runc version 1.1.5+ds1", Runtime::KnownRunc),
            ("runc version 1.5.0-rc.1", Runtime::KnownRunc),
            ("runc version 1.0.3", Runtime::Other),
            ("runc version 1.10.0", Runtime::Other),
            ("runc version 2.1.0", Runtime::Other),
            ("crun version 1.27", Runtime::Crun),
            ("NVIDIA Container Runtime version 1.20.0", Runtime::Other),
        ] {
            assert_eq!(Runtime::from_version_line(line), runtime, "{line}");
        }
    }
}
