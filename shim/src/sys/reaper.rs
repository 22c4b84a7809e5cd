//! The one place that waits for children: runc, and the container processes that it orphans.
//!
//! A pid is reaped and forgotten under the lock that `Child::signal` takes, so a signal can never
//! reach a later owner of that pid.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::BorrowedFd;
use std::process::Command;
use std::time::SystemTime;

use nix::errno::Errno;
use nix::sched::CloneFlags;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use parking_lot::{Condvar, Mutex, RwLock};
use rustix::process::{WaitId, WaitIdOptions, WaitOptions, WaitStatus, wait, waitid};
use tokio::sync::watch;

use super::calls;
use super::clone::clone_process;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exit {
    /// The exit code, or 128 plus the number of the fatal signal.
    pub status: u32,
    /// Tells SIGKILL from the exit code that reads the same.
    pub was_killed: bool,
    pub at: SystemTime,
}

impl Exit {
    pub const KILLED: u32 = 128 + libc::SIGKILL as u32;

    fn of(status: WaitStatus) -> Self {
        let signal = status.terminating_signal();
        let code = signal.map(|signal| 128 + signal).or(status.exit_status());
        Self {
            status: code.unwrap_or(255).cast_unsigned(),
            was_killed: signal == Some(libc::SIGKILL),
            at: SystemTime::now(),
        }
    }
}

struct Table {
    living: BTreeMap<u32, watch::Sender<Option<Exit>>>,
    /// For each open `Adoption`, the exits since it began that nobody had claimed.
    unclaimed: BTreeMap<u64, Vec<(u32, Exit)>>,
    adoptions: u64,
    spawns: u64,
}

static TABLE: Mutex<Table> = Mutex::new(Table {
    living: BTreeMap::new(),
    unclaimed: BTreeMap::new(),
    adoptions: 0,
    spawns: 0,
});
static SPAWNED: Condvar = Condvar::new();
/// `Command::spawn` waits for a child that could not exec, and panics if we took it first.
static SPAWNING: RwLock<()> = RwLock::new(());

/// Starts a program. Nothing outside this file may start, or wait for, a process.
pub fn spawn(mut command: Command) -> io::Result<Child> {
    calls::restore_file_limit(&mut command);
    start(|| Ok(command.spawn()?.id()))
}

/// Runs `child`, which must neither allocate nor take a lock, in a copy of this thread.
pub fn clone(
    namespaces: CloneFlags,
    cgroup: Option<BorrowedFd>,
    child: impl FnOnce(),
) -> io::Result<Child> {
    start(|| clone_process(namespaces, cgroup, child))
}

fn start(process: impl FnOnce() -> io::Result<u32>) -> io::Result<Child> {
    start_reaping()?;
    let _spawning = SPAWNING.read();
    let pid = process()?;
    let mut table = TABLE.lock();
    table.spawns += 1;
    SPAWNED.notify_one();
    Ok(table.track(pid))
}

fn start_reaping() -> io::Result<()> {
    static STARTED: Mutex<bool> = Mutex::new(false);
    let mut started = STARTED.lock();
    if !*started {
        std::thread::Builder::new().spawn(reap_forever)?;
        *started = true;
    }
    Ok(())
}

fn reap_forever() {
    loop {
        let spawns = TABLE.lock().spawns;
        match waitid(WaitId::All, WaitIdOptions::EXITED | WaitIdOptions::NOWAIT) {
            Err(rustix::io::Errno::CHILD) => {
                SPAWNED.wait_while(&mut TABLE.lock(), |table| table.spawns == spawns);
            }
            _ => {
                let _no_spawn = SPAWNING.write();
                let mut table = TABLE.lock();
                while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
                    table.record(pid.as_raw_pid().cast_unsigned(), Exit::of(status));
                }
            }
        }
    }
}

impl Table {
    fn track(&mut self, pid: u32) -> Child {
        let exit = self.living.entry(pid).or_default().subscribe();
        Child { pid, exit }
    }

    fn record(&mut self, pid: u32, exit: Exit) {
        match self.living.remove(&pid) {
            Some(waiters) => drop(waiters.send_replace(Some(exit))),
            None => self
                .unclaimed
                .values_mut()
                .for_each(|exits| exits.push((pid, exit))),
        }
    }
}

/// Begun before runc makes a process, so that its exit is kept until we have read its pid.
pub struct Adoption(u64);

impl Adoption {
    pub fn begin() -> Self {
        let mut table = TABLE.lock();
        table.adoptions += 1;
        let key = table.adoptions;
        table.unclaimed.insert(key, Vec::new());
        Self(key)
    }

    pub fn claim(self, pid: u32) -> Child {
        let mut table = TABLE.lock();
        let exits = table.unclaimed.remove(&self.0).unwrap_or_default();
        match exits.into_iter().rfind(|(reaped, _)| *reaped == pid) {
            Some((_, exit)) => Child {
                pid,
                exit: watch::channel(Some(exit)).1,
            },
            None => table.track(pid),
        }
    }
}

impl Drop for Adoption {
    fn drop(&mut self) {
        TABLE.lock().unclaimed.remove(&self.0);
    }
}

#[derive(Clone)]
pub struct Child {
    pid: u32,
    exit: watch::Receiver<Option<Exit>>,
}

impl Child {
    pub fn pid(&self) -> u32 {
        self.pid
    }

    pub fn has_exited(&self) -> bool {
        self.exit.borrow().is_some()
    }

    pub async fn exited(&self) -> Exit {
        let mut exit = self.exit.clone();
        let exit = exit
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|exit| *exit);
        exit.expect("the table keeps a sender until it has sent the exit")
    }

    /// Fails with `ESRCH` once the process has been reaped.
    pub fn signal(&self, signal: u32) -> nix::Result<()> {
        let _not_reaping = TABLE.lock();
        if self.has_exited() {
            Err(Errno::ESRCH)
        } else {
            calls::kill(self.pid, signal)
        }
    }

    pub fn kill(&self) {
        // The only possible failure is that it is dead already.
        let _ = self.signal(libc::SIGKILL as u32);
    }

    /// Also kills what it has started: a runtime makes each exec the leader of a process group.
    pub fn kill_group(&self) {
        let not_reaping = TABLE.lock();
        if !self.has_exited() {
            let _ = killpg(Pid::from_raw(self.pid.cast_signed()), Signal::SIGKILL);
        }
        drop(not_reaping);
        self.kill();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str) -> Child {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        spawn(command).unwrap()
    }

    #[tokio::test]
    async fn reports_codes_and_real_time_signals() {
        assert_eq!(shell("exit 7").exited().await.status, 7);
        assert_eq!(shell("kill -40 $$").exited().await.status, 168);
    }

    #[tokio::test]
    async fn a_reaped_pid_is_never_signalled() {
        let child = shell("true");
        child.exited().await;
        assert_eq!(child.signal(0), Err(Errno::ESRCH));
    }

    #[test]
    fn an_exit_before_the_claim_is_kept() {
        let adoption = Adoption::begin();
        let exit = Exit {
            status: 3,
            was_killed: false,
            at: SystemTime::now(),
        };
        TABLE.lock().record(u32::MAX, exit);
        assert!(adoption.claim(u32::MAX).has_exited());
    }

    #[test]
    fn a_program_that_cannot_start_is_an_error() {
        for _ in 0..50 {
            let mut command = Command::new("/no/such/program");
            calls::die_with_spawning_thread(&mut command);
            assert_eq!(
                spawn(command).err().map(|e| e.kind()),
                Some(io::ErrorKind::NotFound)
            );
        }
    }
}
