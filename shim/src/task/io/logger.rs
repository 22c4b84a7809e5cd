//! A logging program (`binary://`), which reads the process's output itself.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use command_fds::{CommandFdExt, FdMapping};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::time::timeout;

use super::destination::LogProgram;
use super::unread::poll_while;
use crate::sys::caller::{Caller, block_on};
use crate::sys::program;
use crate::sys::reaper::{self, Child};

/// Lets a program that ends with its input write out its last lines before it is signalled.
const TIME_TO_FINISH: Duration = Duration::from_millis(100);
const TIME_TO_TERMINATE: Duration = Duration::from_secs(12);

#[derive(Clone)]
pub struct Logger {
    child: Child,
    /// Our ends of its stdout and stderr pipes.
    pipes: Arc<[OwnedFd; 2]>,
}

impl Logger {
    /// Returns once the program is ready, with the pipes that lead to it. Blocks.
    pub fn start(
        program: &LogProgram,
        identity: &(String, String),
        caller: &Caller,
    ) -> Result<(Self, [OwnedFd; 2])> {
        let start = || {
            let (logger, ready) = Self::spawn(program, identity)?;
            let [stdout, stderr] = logger.pipes.each_ref().map(OwnedFd::try_clone);
            let pipes = block_on(wait_until_ready(ready, program.must_confirm, caller))
                .and_then(|()| Ok([stdout?, stderr?]))
                .inspect_err(|_| logger.child.kill())?;
            anyhow::Ok((logger, pipes))
        };
        start().with_context(|| format!("start the logging program {:?}", program.path))
    }

    fn spawn(program: &LogProgram, (id, namespace): &(String, String)) -> Result<(Self, OwnedFd)> {
        let (stdout, stderr, ready) = (io::pipe()?, io::pipe()?, io::pipe()?);
        let theirs = [stdout.0.into(), stderr.0.into(), ready.1.into()];
        let theirs = (3..).zip(theirs).map(|(child_fd, parent_fd)| FdMapping {
            parent_fd,
            child_fd,
        });
        let mut command = program::command(&program.path);
        command.args(&program.args).env_clear();
        command.envs([("CONTAINER_ID", id), ("CONTAINER_NAMESPACE", namespace)]);
        command.fd_mappings(theirs.collect())?;
        let pipes = Arc::new([stdout.1.into(), stderr.1.into()]);
        Ok((
            Self {
                child: reaper::spawn(command)?,
                pipes,
            },
            ready.0.into(),
        ))
    }

    pub async fn caught_up(&self) {
        let unread = |pipe| rustix::io::ioctl_fionread(pipe).is_ok_and(|bytes| bytes > 0);
        poll_while(|| self.pipes.iter().any(unread) && !self.child.has_exited()).await;
    }

    pub async fn stop(self) {
        let Self { child, pipes } = self;
        drop(pipes);
        let steps = [
            (TIME_TO_FINISH, libc::SIGTERM),
            (TIME_TO_TERMINATE, libc::SIGKILL),
        ];
        for (patience, signal) in steps {
            if timeout(patience, child.exited()).await.is_ok() {
                return;
            }
            let _ = child.signal(signal.cast_unsigned());
        }
    }
}

async fn wait_until_ready(pipe: OwnedFd, must_confirm: bool, caller: &Caller) -> Result<()> {
    let (mut pipe, byte) = (pipe::Receiver::from_owned_fd(pipe)?, &mut [0]);
    tokio::select! {
        read = pipe.read(byte) => match read? {
            0 if must_confirm => bail!("logging binary did not call ready before it closed descriptor 5"),
            _ => Ok(()),
        },
        () = caller.left() => bail!("it never became ready: it must write to or close descriptor 5"),
    }
}
