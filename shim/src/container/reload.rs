//! Makes up for three faults in how a restarted containerd takes a task back.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// CRI waits for a running container before it has stored it, and drops an exit that comes in
/// between. The container would then count as running for good.
const TIME_TO_STORE: Duration = Duration::from_secs(1);
/// After its first `State`, CRI opens the FIFOs in the background. If it hears of an exit before they
/// are open, it gives them up with the output in them.
const TIME_TO_ATTACH: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Reload {
    stage: Mutex<Stage>,
    attached_at: Mutex<Option<Instant>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Over,
    Reconnected,
    SeenRunning,
}

impl Reload {
    pub fn begin(&self) {
        *self.stage.lock() = Stage::Reconnected;
    }

    /// containerd discards a task for which it gets no pid now, with its exit code and last output.
    pub fn needs_a_pid(&self) -> bool {
        *self.stage.lock() == Stage::Reconnected
    }

    /// Notes an answer to `State`.
    pub fn told(&self, is_over: bool) {
        let mut stage = self.stage.lock();
        if *stage == Stage::Reconnected {
            *self.attached_at.lock() = Some(Instant::now() + TIME_TO_ATTACH);
        }
        *stage = match *stage {
            Stage::Reconnected | Stage::SeenRunning if !is_over => Stage::SeenRunning,
            _ => Stage::Over,
        };
    }

    /// Holds back the answer to a `State` until CRI can take an exit.
    pub async fn attached(&self) {
        let attached_at = *self.attached_at.lock();
        if let Some(time) = attached_at.filter(|time| *time > Instant::now()) {
            tokio::time::sleep_until(time).await;
        }
    }

    /// Holds back the answer to a `Wait` until CRI can take it.
    pub async fn settled(&self) {
        let stage = std::mem::take(&mut *self.stage.lock());
        if stage == Stage::SeenRunning {
            tokio::time::sleep(TIME_TO_STORE).await;
        }
    }
}

#[test]
fn the_time_to_attach_counts_from_a_restarts_first_state() {
    let reload = Reload::default();
    reload.told(true);
    reload.begin();
    assert_eq!(*reload.attached_at.lock(), None);
    reload.told(false);
    let first = *reload.attached_at.lock();
    assert!(first.is_some());
    reload.told(true);
    assert_eq!(*reload.attached_at.lock(), first);
}
