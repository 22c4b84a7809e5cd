//! Tells the runtimes whose insides we know from all others.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;

use anyhow::{Result, ensure};
use cdi::oci::Runtime;

use super::binary;
use crate::sys::caller::Caller;
use crate::sys::program;

/// Blocks.
pub fn identify(program: &str) -> Runtime {
    version_line(program).map_or(Runtime::Other, |line| Runtime::from_version_line(&line))
}

/// Asking takes as long as a shortcut saves, so the answer is kept under the file's identity.
pub(super) fn version_line(program: &str) -> Result<String> {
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
    let mut command = binary::command(program);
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
