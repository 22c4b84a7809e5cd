//! Restarts containerd and waits until it serves the expected handlers.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

use crate::config::effective::Handlers;
use crate::node::Containerd;
use crate::output::progress;
use crate::program;

const POLL: Duration = Duration::from_millis(100);

pub struct RestartPolicy {
    /// A shell command. `None` leaves the restart to the caller.
    pub command: Option<String>,
    /// For each of the command, containerd's return and the test pod.
    pub limit: Duration,
}

/// `give_up` is asked between attempts; its error ends the wait.
pub fn restart(
    node: &Containerd,
    line: &str,
    limit: Duration,
    expected: impl Fn(&Handlers) -> bool,
    give_up: impl Fn() -> Result<()>,
) -> Result<()> {
    progress(format_args!("restarting containerd: {line}"));
    let mut shell = Command::new("/bin/sh");
    if std::env::var_os("PATH").is_none() {
        shell.env("PATH", cdi::STANDARD_PATH);
    }
    program::run(shell.args(["-c", line]), limit)
        .with_context(|| format!("the restart command {line:?} failed (see --restart-command)"))?;

    let deadline = Instant::now() + limit;
    loop {
        let problem = match node.served() {
            Ok(served) if expected(&served) => return Ok(()),
            Ok(served) => anyhow!(
                "it serves other handlers than {:?} defines, with {:?} as the default: check that \
                 {line:?} restarts the daemon which reads that file",
                node.config,
                served.default
            ),
            Err(error) => error,
        };
        give_up()?;
        if Instant::now() >= deadline {
            let seconds = limit.as_secs();
            return Err(problem.context(format!("containerd is not ready after {seconds} s")));
        }
        sleep(POLL);
    }
}
