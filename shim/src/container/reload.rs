//! Makes up for two faults in how a restarted containerd takes a task back.

use std::time::Duration;

use parking_lot::Mutex;

/// CRI waits for a running container before it has stored it, and drops an exit that comes in
/// between. The container would then count as running for good.
const TIME_TO_STORE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Reload(Mutex<Stage>);

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Over,
    Reconnected,
    SeenRunning,
}

impl Reload {
    pub fn begin(&self) {
        *self.0.lock() = Stage::Reconnected;
    }

    /// containerd discards a task for which it gets no pid now, with its exit code and last output.
    pub fn needs_a_pid(&self) -> bool {
        *self.0.lock() == Stage::Reconnected
    }

    /// Notes an answer to `State`.
    pub fn told(&self, is_over: bool) {
        let mut stage = self.0.lock();
        *stage = match *stage {
            Stage::Reconnected | Stage::SeenRunning if !is_over => Stage::SeenRunning,
            _ => Stage::Over,
        };
    }

    /// Holds back the answer to a `Wait` until CRI can take it.
    pub async fn settled(&self) {
        let stage = std::mem::take(&mut *self.0.lock());
        if stage == Stage::SeenRunning {
            tokio::time::sleep(TIME_TO_STORE).await;
        }
    }
}
