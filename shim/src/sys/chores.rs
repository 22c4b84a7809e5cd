//! Work that goes on after its call has been answered, and that the server finishes before it exits.

use std::sync::LazyLock;

use anyhow::Result;
use tokio_util::task::TaskTracker;

static CHORES: LazyLock<TaskTracker> = LazyLock::new(TaskTracker::new);

/// `chore` must end by itself. Nobody is left to tell of a failure, so it is logged.
pub fn spawn(chore: impl Future<Output = Result<()>> + Send + 'static) {
    CHORES.spawn(async { chore.await.inspect_err(|error| log::warn!("{error:#}")) });
}

pub async fn finish() {
    CHORES.close();
    CHORES.wait().await;
}
