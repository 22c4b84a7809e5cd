//! Runs a call's work off the serving thread, and tells that work when its caller has left.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;

/// Whoever waits for a piece of work.
#[derive(Clone, Default)]
pub struct Caller {
    left: CancellationToken,
    deadline: Option<Instant>,
}

impl Caller {
    /// The shim itself, for work that no client asked for.
    pub fn with_patience(limit: Duration) -> Self {
        Self::default().at_most(limit)
    }

    /// This caller, except that it also leaves after `limit`.
    pub fn at_most(&self, limit: Duration) -> Self {
        let deadline = Instant::now() + limit;
        Self {
            left: self.left.child_token(),
            deadline: Some(self.deadline.map_or(deadline, |own| own.min(deadline))),
        }
    }

    /// The shim itself, cleaning up.
    pub fn for_cleanup() -> Self {
        Self::with_patience(Duration::from_secs(10))
    }

    pub fn leave(&self) {
        self.left.cancel();
    }

    pub fn leave_when_dropped(&self) -> DropGuard {
        self.left.clone().drop_guard()
    }

    pub fn has_left(&self) -> bool {
        self.left.is_cancelled() || self.deadline.is_some_and(|it| it <= Instant::now())
    }

    pub async fn left(&self) {
        match self.deadline {
            Some(deadline) => drop(self.left.run_until_cancelled(sleep_until(deadline)).await),
            None => self.left.cancelled().await,
        }
    }

    /// Leaves when `event` happens, unless the returned handle has been dropped by then.
    pub fn leave_on(
        &self,
        event: impl Future<Output: Send> + Send + 'static,
    ) -> AbortOnDropHandle<()> {
        let left = self.left.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            event.await;
            left.cancel();
        }))
    }

    /// Gives `work` up when this caller leaves.
    pub async fn limit<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            outcome = work => outcome,
            () = self.left() => bail!("it took too long, or the call was cancelled"),
        }
    }
}

/// Runs `work` on a pool thread. ttrpc drops a call's future when its deadline passes or its
/// connection closes; the work then goes on to a consistent state, and its `Caller` has left.
pub async fn off_thread<T: Send + 'static>(
    work: impl FnOnce(&Caller) -> Result<T> + Send + 'static,
) -> Result<T> {
    let caller = Caller::default();
    let leave_when_dropped = caller.leave_when_dropped();
    let outcome = tokio::task::spawn_blocking(move || work(&caller)).await;
    leave_when_dropped.disarm();
    outcome.context("internal error in the shim, please report it")?
}

/// Waits on a pool thread for something that the serving thread drives.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    Handle::current().block_on(future)
}

/// Runs `work` with the serving thread's timers and pool, for actions that serve nothing.
pub fn with_runtime<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(off_thread(|_| work()))
}
