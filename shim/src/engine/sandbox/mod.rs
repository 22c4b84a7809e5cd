//! A pod's sandbox without the runtime. Its one process, the holder, keeps the pod's namespaces
//! alive and runs the image's own `/pause`.
//!
//! A container that shares the pod's PID namespace can reach the holder, so it must own nothing of
//! the host and have no power that the runtime's pause process lacks.

mod cgroup;
mod config;
mod confine;
mod filter;
mod holder;
mod pause;

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::sys::caller::{Caller, block_on};
use crate::sys::reaper::{self, Child};
use crate::task::bundle::Bundle;
use crate::task::cgroup::CgroupPath;
use crate::task::error::or_warn;
use crate::task::process::Process;
pub use holder::Holder;

/// As long as runc waits for systemd.
const TIME_LIMIT: Duration = Duration::from_secs(30);

pub struct Sandbox {
    pub cgroup: CgroupPath,
}

impl Sandbox {
    /// Returns once `/pause` runs, so that no workload can meet the shim's copy. After a failure
    /// nothing is left. Blocks.
    pub fn create(
        holder: Holder,
        bundle: &Bundle,
        init: &Process,
        caller: &Caller,
    ) -> Result<Self> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let confine = || holder.confinement.enter(&ours, &theirs);
        let child = reaper::clone(holder.namespaces, confine).context("make the namespaces")?;
        drop(theirs);
        let caller = caller.at_most(TIME_LIMIT);
        let settle = async {
            ours.set_nonblocking(true)?;
            holder
                .settle(&child, UnixStream::from_std(ours)?, bundle)
                .await
        };
        if let Err(error) = block_on(caller.limit(settle)) {
            let cleanup = Caller::for_cleanup();
            child.kill();
            or_warn(block_on(cleanup.limit(async { Ok(child.exited().await) })));
            or_warn(holder.cgroup.remove(&cleanup));
            return Err(error);
        }
        init.adopt(child);
        Ok(Self {
            cgroup: holder.cgroup,
        })
    }

    /// The holder runs already.
    pub fn start(init: &Process) -> Result<()> {
        ensure!(!init.is_reaped(), "the sandbox's process is already dead");
        Ok(())
    }
}

impl Holder {
    /// The shim's part, while the child confines itself.
    async fn settle(&self, child: &Child, mut channel: UnixStream, bundle: &Bundle) -> Result<()> {
        let pid = child.pid();
        let placed = cgroup::place(&self.cgroup, &self.id, pid);
        // These fill the wait for systemd.
        let prepared = async {
            if let Some(score) = self.oom_score_adj {
                fs::write(format!("/proc/{pid}/oom_score_adj"), score.to_string())
                    .with_context(|| format!("set the OOM score to {score}"))?;
            }
            bundle.write_init_pid(pid)?;
            pause::check_program(&bundle.rootfs())
        };
        if let Err(error) = tokio::try_join!(biased; placed, prepared) {
            // A child that has failed cannot be placed, and its own reason says more.
            let mut report = [0; 512];
            let length = rustix::io::read(&channel, &mut report).unwrap_or(0);
            return confine::check(&report[..length]).and(Err(error));
        }

        // A child that has failed has closed its end, and left its reason there.
        let _ = channel.write_all(&[0]).await;
        let mut failure = Vec::new();
        let _ = channel.read_to_end(&mut failure).await;
        confine::check(&failure)?;
        pause::wait_until_ready(child)
    }
}
