//! Notices when the kernel kills one of a container's processes for lack of memory.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use anyhow::{Context, Result};
use rustix::event::{EventfdFlags, eventfd};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio_util::task::AbortOnDropHandle;

use super::Cgroup;
use super::files::{Directory, field};
use crate::sys;
use crate::sys::reaper::Exit;

pub struct OomWatch {
    state: Arc<State>,
    _task: AbortOnDropHandle<()>,
}

struct State {
    /// v1's `memory.oom_control` or v2's `memory.events`. Each has the count `oom_kill`.
    counter: File,
    /// On v2, the parent cgroup and its count when the watch began.
    parent: Option<(Directory, u64)>,
    reported: AtomicU64,
    kill_expected: AtomicBool,
    publish: Box<dyn Fn() + Send + Sync>,
}

impl OomWatch {
    /// `None` where the memory controller is off. Blocks.
    pub fn start(
        cgroup: &Cgroup,
        publish: impl Fn() + Send + Sync + 'static,
    ) -> Result<Option<Self>> {
        let unified = matches!(cgroup, Cgroup::V2(_));
        let name = if unified {
            "memory.events"
        } else {
            "memory.oom_control"
        };
        let Some(memory) = cgroup
            .directory("memory")
            .filter(|memory| memory.file(name).exists())
        else {
            return Ok(None);
        };
        let start = || -> Result<Self> {
            let state = Arc::new(State {
                counter: File::open(memory.file(name))?,
                parent: unified.then(|| (memory.parent(), kills_under(&memory.parent()))),
                reported: AtomicU64::new(0),
                kill_expected: AtomicBool::new(false),
                publish: Box::new(publish),
            });
            let task = if unified {
                let changes = sys::watch(state.counter.try_clone()?, Interest::PRIORITY)?;
                tokio::spawn(watch_v2(state.clone(), changes))
            } else {
                let alarm = File::from(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
                let request = format!("{} {}", alarm.as_raw_fd(), state.counter.as_raw_fd());
                fs::write(memory.file("cgroup.event_control"), request)?;
                tokio::spawn(watch_v1(
                    state.clone(),
                    sys::watch(alarm, Interest::READABLE)?,
                ))
            };
            Ok(Self {
                state,
                _task: AbortOnDropHandle::new(task),
            })
        };
        start()
            .map(Some)
            .with_context(|| format!("watch {:?}", memory.file(name)))
    }

    /// Notes that a client, and not the kernel, is about to kill the container.
    pub fn expect_kill(&self) {
        self.state.kill_expected.store(true, SeqCst);
    }

    /// Looks once more after the init's exit. Returns whether an event was ever published.
    pub fn finish(self, exit: Exit) -> bool {
        let state = &self.state;
        match (state.kills(), &state.parent) {
            // On v1 the alarm may have counted these already, under other numbers.
            (Some(kills), None) => state.report(kills.min(1)),
            (Some(kills), Some(_)) => state.report(kills),
            // systemd has removed the cgroup, but its parent counts its kills too.
            (None, Some((parent, before))) => {
                let unexplained = exit.status == Exit::KILLED && !state.kill_expected.load(SeqCst);
                state.report((unexplained && kills_under(parent) > *before).into());
            }
            (None, None) => {}
        }
        state.reported.load(SeqCst) > 0
    }
}

impl State {
    /// `None` once the cgroup is gone.
    fn kills(&self) -> Option<u64> {
        let mut text = [0; 512];
        let length = self.counter.read_at(&mut text, 0).ok()?;
        Some(field(str::from_utf8(&text[..length]).ok()?, "oom_kill"))
    }

    fn report(&self, count: u64) {
        if self.reported.fetch_max(count, SeqCst) < count {
            (self.publish)();
        }
    }
}

fn kills_under(cgroup: &Directory) -> u64 {
    field(&cgroup.text("memory.events"), "oom_kill")
}

/// The file signals its own changes, so no inotify instance is needed; a node has only 128.
async fn watch_v2(state: Arc<State>, changes: AsyncFd<File>) {
    while let Some(kills) = state.kills() {
        state.report(kills);
        let Ok(mut ready) = changes.ready(Interest::PRIORITY).await else {
            return;
        };
        ready.clear_ready();
    }
}

/// The alarm rings before the kill is counted, and also when the cgroup is removed.
async fn watch_v1(state: Arc<State>, alarm: AsyncFd<File>) {
    let read = |alarm: &File| Ok(rustix::io::read(alarm, &mut [0; 8])?);
    for rings in 1.. {
        if alarm.async_io(Interest::READABLE, read).await.is_err() || state.kills().is_none() {
            return;
        }
        state.report(rings);
    }
}
