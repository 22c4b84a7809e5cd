//! Runs a helper program to its end, on a pool thread.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Output, Stdio};
use std::time::Duration;

use rustix::fs::{MemfdFlags, memfd_create};
use tokio::time::timeout;

use super::caller::{Caller, block_on};
use super::calls;
use super::reaper::{self, Child};

/// How long a program may go on after its caller has left. Stopping runc halfway leaves more to
/// clean up than letting it finish.
const GRACE: Duration = Duration::from_secs(2);
const TIME_TO_CLEAN_UP: Duration = Duration::from_secs(1);
const MAX_OUTPUT: u64 = 16 << 20;

/// Returns the exit status, or `TimedOut` if the program had to be stopped.
pub fn run(command: Command, caller: &Caller) -> io::Result<u32> {
    run_until(command, async {
        caller.left().await;
        tokio::time::sleep(GRACE).await;
        "it was still running after its caller gave up, and was killed".into()
    })
}

/// `overdue` ends when the program is to be stopped, and says why.
fn run_until(mut command: Command, overdue: impl Future<Output = String>) -> io::Result<u32> {
    // This thread stays until the child is gone, so the signal comes only if the shim dies.
    calls::die_with_spawning_thread(&mut command);
    let child = reaper::spawn(command)?;
    block_on(async {
        tokio::select! {
            exit = child.exited() => Ok(exit.status),
            cause = overdue => {
                stop(&child).await;
                Err(io::Error::new(io::ErrorKind::TimedOut, cause))
            }
        }
    })
}

/// Like `run`, and collects what the program prints.
pub fn output(command: Command, caller: &Caller) -> io::Result<Output> {
    capture(command, |command| run(command, caller))
}

/// Like `output`, for a program that leaves nothing to clean up, and so gets no grace.
pub fn query(command: Command, caller: &Caller, limit: Duration) -> io::Result<Output> {
    let overdue = async {
        match timeout(limit, caller.left()).await {
            Ok(()) => "it was killed, because its caller gave up".into(),
            Err(_) => format!(
                "it gave no result within {} s, and was killed",
                limit.as_secs()
            ),
        }
    };
    capture(command, |command| run_until(command, overdue))
}

fn capture(
    mut command: Command,
    run: impl FnOnce(Command) -> io::Result<u32>,
) -> io::Result<Output> {
    // Files, not pipes: they need no draining, and a lingering grandchild cannot hold us up.
    let (stdout, stderr) = (memory_file(&[])?, memory_file(&[])?);
    command
        .stdout(stdout.try_clone()?)
        .stderr(stderr.try_clone()?);
    let status = ExitStatus::from_raw(run(command)?.cast_signed() << 8);
    Ok(Output {
        status,
        stdout: contents(stdout)?,
        stderr: contents(stderr)?,
    })
}

/// A command that inherits none of the shim's own streams.
pub fn command(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    command
}

/// A file that needs no disk and vanishes when closed.
pub fn memory_file(contents: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create(crate::PROGRAM, MemfdFlags::CLOEXEC)?);
    file.write_all(contents)?;
    file.rewind()?;
    Ok(file)
}

pub fn contents(mut file: File) -> io::Result<Vec<u8>> {
    let mut contents = Vec::new();
    file.rewind()?;
    file.take(MAX_OUTPUT).read_to_end(&mut contents)?;
    Ok(contents)
}

/// Kills the descendants first: runc, stuck on a hook or on its init, then undoes its own work.
async fn stop(child: &Child) {
    kill_descendants(child.pid());
    if timeout(TIME_TO_CLEAN_UP, child.exited()).await.is_err() {
        kill_descendants(child.pid());
        child.kill();
        let _ = timeout(TIME_TO_CLEAN_UP, child.exited()).await;
    }
}

fn kill_descendants(pid: u32) {
    let threads = fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .flatten();
    for thread in threads {
        let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
        for child in children
            .split_whitespace()
            .filter_map(|pid| pid.parse().ok())
        {
            kill_descendants(child);
            let _ = calls::kill(child, libc::SIGKILL as u32);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::caller::with_runtime;

    fn shell(script: &'static str, patience: Duration) -> anyhow::Result<Output> {
        with_runtime(move || {
            let mut command = command("sh");
            command.args(["-c", script]);
            Ok(output(command, &Caller::with_patience(patience))?)
        })
    }

    #[test]
    fn collects_both_streams_and_the_status() {
        let output = shell("echo out; echo err >&2; exit 3", Duration::from_secs(60)).unwrap();
        assert_eq!(output.status.code(), Some(3));
        assert_eq!(
            (&*output.stdout, &*output.stderr),
            (&b"out\n"[..], &b"err\n"[..])
        );
    }

    #[test]
    fn stops_a_program_that_outlives_its_caller() {
        let error = shell("sleep 1000", Duration::ZERO).unwrap_err();
        assert!(error.to_string().contains("was killed"), "{error}");
    }
}
