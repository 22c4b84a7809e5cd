//! Finds and runs the node's own programs.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use wait_timeout::ChildExt;

/// The limit for a program that only prints something.
pub const QUERY_LIMIT: Duration = Duration::from_secs(60);

/// Looks for an executable in another program's PATH. An absolute `name` is only checked.
pub fn find_in(name: &str, search_path: &str) -> Option<PathBuf> {
    which::which_in(name, Some(search_path), "/").ok()
}

/// Runs a command to its end and returns its stdout.
pub fn run(command: &mut Command, limit: Duration) -> Result<String> {
    let Output {
        status,
        stdout,
        stderr,
    } = output(command, limit)
        .with_context(|| format!("cannot run {:?}", command.get_program()))?;
    ensure!(
        status.success(),
        "{status}: {}",
        String::from_utf8_lossy(&stderr).trim()
    );
    Ok(String::from_utf8_lossy(&stdout).into_owned())
}

/// Output goes to files, since a restart command may leave a daemon that holds a pipe open for
/// ever. The separate process group keeps Ctrl-C from cutting a restart in half.
pub fn output(command: &mut Command, limit: Duration) -> io::Result<Output> {
    let (stdout, stderr) = (capture()?, capture()?);
    let mut child = command
        .stdin(Stdio::null())
        .stdout(stdout.try_clone()?)
        .stderr(stderr.try_clone()?)
        .process_group(0)
        .spawn()?;
    let Some(status) = child.wait_timeout(limit)? else {
        killpg(Pid::from_raw(child.id().cast_signed()), Signal::SIGKILL)?;
        child.wait()?;
        return Err(io::Error::other(format!(
            "no result within {} s",
            limit.as_secs()
        )));
    };
    let (stdout, stderr) = (captured(stdout)?, captured(stderr)?);
    Ok(Output {
        status,
        stdout,
        stderr,
    })
}

fn capture() -> io::Result<File> {
    Ok(memfd_create("output", MFdFlags::MFD_CLOEXEC)?.into())
}

fn captured(mut file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}
