//! Notices when the kernel kills one of a container's processes for lack of memory.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::OptionFuture;
use parking_lot::Mutex;
use rustix::event::{EventfdFlags, eventfd};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio_util::task::AbortOnDropHandle;

use super::files::field;
use super::stats::Cgroup;
use crate::sys;
use crate::sys::reaper::Exit;

/// A container that is gone before we look died within this time of the kill. An older kill in its
/// pod was a sibling's.
const RECENT: Duration = Duration::from_secs(1);

pub struct OomWatch {
    state: Arc<State>,
    _task: AbortOnDropHandle<()>,
}

struct State {
    /// v1's `memory.oom_control` or v2's `memory.events`. Each has the count `oom_kill`.
    counter: File,
    unified: bool,
    parent: Option<Parent>,
    reported: AtomicU64,
    kill_expected: AtomicBool,
    publish: Box<dyn Fn() + Send + Sync>,
}

/// systemd may remove a cgroup before its last count is read, but its parent counts its kills too.
struct Parent {
    counter: File,
    /// The count, and when it was last seen to rise.
    seen: Mutex<(u64, Option<Instant>)>,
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
                unified,
                parent: unified
                    .then(|| Parent::open(&memory.parent().file(name)))
                    .flatten(),
                reported: AtomicU64::new(0),
                kill_expected: AtomicBool::new(false),
                publish: Box::new(publish),
            });
            let task = if unified {
                let own = watch_v2(&state.counter)?;
                let parents = state
                    .parent
                    .as_ref()
                    .map(|it| watch_v2(&it.counter))
                    .transpose()?;
                let state = state.clone();
                tokio::spawn(async move {
                    let own =
                        on_each_change(own, || state.kills().map(|kills| state.report(kills)));
                    let look = || state.parent.as_ref().map(Parent::has_recent_kill).map(drop);
                    let parents = parents.map(|changes| on_each_change(changes, look));
                    tokio::join!(own, OptionFuture::from(parents));
                })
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
        state.report(match state.kills() {
            Some(kills) if state.unified => kills,
            // On v1 the alarm may have counted these already, under other numbers.
            Some(kills) => kills.min(1),
            None => {
                let unexplained = exit.was_killed && !state.kill_expected.load(SeqCst);
                (unexplained && state.parent.as_ref().is_some_and(Parent::has_recent_kill)).into()
            }
        });
        state.reported.load(SeqCst) > 0
    }
}

impl State {
    /// `None` once the cgroup is gone.
    fn kills(&self) -> Option<u64> {
        kills_in(&self.counter)
    }

    fn report(&self, count: u64) {
        if self.reported.fetch_max(count, SeqCst) < count {
            (self.publish)();
        }
    }
}

impl Parent {
    /// The root cgroup has no such file.
    fn open(path: &Path) -> Option<Self> {
        let counter = File::open(path).ok()?;
        let seen = Mutex::new((kills_in(&counter)?, None));
        Some(Self { counter, seen })
    }

    fn has_recent_kill(&self) -> bool {
        let mut seen = self.seen.lock();
        if let Some(kills) = kills_in(&self.counter).filter(|&kills| kills > seen.0) {
            *seen = (kills, Some(Instant::now()));
        }
        seen.1.is_some_and(|rise| rise.elapsed() < RECENT)
    }
}

fn kills_in(counter: &File) -> Option<u64> {
    let mut text = [0; 512];
    let length = counter.read_at(&mut text, 0).ok()?;
    Some(field(str::from_utf8(&text[..length]).ok()?, "oom_kill"))
}

/// The file signals its own changes, so no inotify instance is needed; a node has only 128.
fn watch_v2(counter: &File) -> std::io::Result<AsyncFd<File>> {
    sys::watch(counter.try_clone()?, Interest::PRIORITY)
}

/// Until `look` gives `None`.
async fn on_each_change(changes: AsyncFd<File>, look: impl Fn() -> Option<()>) {
    while look().is_some() {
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
