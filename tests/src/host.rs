//! The private machine under a node: namespaces, files and commands.

mod cgroups;

use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use nix::sched::{CloneFlags, setns, unshare};

use crate::{NAMESPACE, Output, deadline, eventually};

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Namespaces of every kind but the user's, with systemd as their first process and a system bus.
/// Writes to `/dev`, `/etc`, `/opt`, `/run`, `/usr`, `/var/lib` and `/var/log` stay in memory. Other
/// folders, such as `/tmp`, are the machine's. Dropping it ends all its processes.
///
/// Paths and pids that its methods take and give are those seen inside.
pub struct Host {
    name: String,
    holder: Child,
    /// The first process inside, as the machine numbers it.
    pid: u32,
    systemd_cgroups: bool,
}

/// A process of a [`Host`].
#[derive(Clone, Debug)]
pub struct HostProcess {
    pub pid: u32,
    pub parent: u32,
    /// The arguments, joined by spaces.
    pub command: String,
}

impl Host {
    /// With `disk`, containerd's root is a new folder in that one.
    pub(crate) fn start(systemd_cgroups: bool, disk: Option<&Path>) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        assert!(
            nix::unistd::geteuid().is_root(),
            "a test node needs root: use the make targets"
        );
        // No dashes, which nest systemd slices.
        let count = COUNT.fetch_add(1, Ordering::Relaxed);
        let name = format!("cdishim_{}_{count}_test", std::process::id());
        let mut holder = Command::new("bash")
            .args(["-c", include_str!("host/hold.sh"), "hold.sh", &name])
            .arg(include_str!("host/boot.sh"))
            .args(disk)
            .env_clear()
            .env("PATH", PATH)
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            // Out of reach of Ctrl-C, so that it lives to clean up.
            .process_group(0)
            .spawn()
            .expect("run bash");
        let mut line = String::new();
        let stdout = holder.stdout.take().expect("stdout is piped");
        BufReader::new(stdout)
            .read_line(&mut line)
            .expect("read the host's pid");
        let pid = line
            .trim()
            .parse()
            .expect("the namespaces could not be set up");
        let host = Self {
            name,
            holder,
            pid,
            systemd_cgroups,
        };
        eventually("systemd has opened the system bus", || {
            host.reach("/run/dbus/system_bus_socket").exists()
        });
        host.claim_device_controller();
        host
    }

    /// A name that no other host on the machine has.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// A command that runs inside, with a clean environment.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new("nsenter");
        command
            .args(["--target", &self.pid.to_string()])
            .args([
                "--mount", "--net", "--pid", "--uts", "--ipc", "--cgroup", "--",
            ])
            .arg(program.as_ref())
            .env_clear()
            .env("PATH", PATH)
            .env("CONTAINERD_NAMESPACE", NAMESPACE)
            .env("CONTAINERD_SUPPRESS_DEPRECATION_WARNINGS", "1")
            .stdin(Stdio::null());
        command
    }

    /// Runs a program inside, to its end or to the deadline.
    pub fn run(&self, command: &[&str]) -> Output {
        let limit = deadline().as_secs().to_string();
        let mut timeout = self.command("timeout");
        timeout
            .args(["--foreground", "--signal=KILL", &limit])
            .args(command);
        timeout.output().expect("run nsenter").into()
    }

    /// Runs a shell script inside, asserts success and gives its output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let output = self.run(&["sh", "-ec", script]);
        assert_eq!(output.status, 0, "{script}: {output:#?}");
        output.stdout
    }

    /// Runs `work` on a thread that sees the host's files.
    pub fn inside<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let namespace = File::open(format!("/proc/{}/ns/mnt", self.pid)).expect("the host runs");
        std::thread::scope(|scope| {
            let thread = scope.spawn(|| {
                unshare(CloneFlags::CLONE_FS).expect("give the thread a root of its own");
                setns(namespace, CloneFlags::CLONE_NEWNS).expect("enter the mount namespace");
                work()
            });
            thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// How the test reaches a path inside. It must hold no absolute symbolic link, as `/var/run`
    /// is, because that would lead back to the machine.
    pub(crate) fn reach(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.pid).into()
    }

    /// Writes a file, and the folders above it.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let (path, content) = (path.as_ref(), content.as_ref());
        self.inside(|| write_file(path, content, 0o644));
    }

    /// Writes an executable file, and the folders above it.
    pub fn write_program(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        // By another process: a child forked here could still hold it open, and make it busy.
        let staged = format!("{}.staged", path.as_ref().display());
        self.write(&staged, content);
        self.install(&staged, path);
        self.remove(staged);
    }

    /// Copies a program to `path`, replacing what is there by rename.
    pub fn install(&self, source: impl AsRef<Path>, path: impl AsRef<Path>) {
        let script = r#"install -D "$1" "$2.new" && mv -T "$2.new" "$2""#;
        let mut command = self.command("sh");
        command
            .args(["-c", script, "sh"])
            .args([source.as_ref(), path.as_ref()]);
        Output::from(command.output().expect("run nsenter")).success();
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let path = path.as_ref();
        match self.inside(|| fs::read(path)) {
            Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            Err(error) => panic!("read {path:?}: {error}"),
        }
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        let path = path.as_ref();
        self.inside(|| path.symlink_metadata().is_ok())
    }

    /// Removes a file or a folder, if it is there.
    pub fn remove(&self, path: impl AsRef<Path>) {
        let output = self.command("rm").arg("-rf").arg(path.as_ref()).output();
        Output::from(output.expect("run nsenter")).success();
    }

    /// The sorted names in a folder; none if it is missing.
    pub fn list(&self, folder: impl AsRef<Path>) -> Vec<String> {
        let folder = folder.as_ref();
        let entries = self
            .inside(|| fs::read_dir(folder))
            .into_iter()
            .flatten()
            .flatten();
        let mut names: Vec<_> = entries
            .map(|entry| entry.file_name().display().to_string())
            .collect();
        names.sort();
        names
    }

    /// The mount table, a line of `mountinfo` each.
    pub fn mounts(&self) -> Vec<String> {
        let table = fs::read_to_string(format!("/proc/{}/mountinfo", self.pid));
        table
            .expect("the host runs")
            .lines()
            .map(String::from)
            .collect()
    }

    /// The live processes of the host and of its containers, without systemd and the system bus.
    pub fn processes(&self) -> Vec<HostProcess> {
        let describe = |entry: fs::DirEntry| {
            let pid = entry.file_name().to_str()?.parse().ok()?;
            let read = |name| fs::read_to_string(entry.path().join(name)).ok();
            // A zombie has no namespaces.
            fs::read_link(entry.path().join("ns/net")).ok()?;
            let parent = read("stat")?
                .rsplit_once(") ")?
                .1
                .split(' ')
                .nth(1)?
                .parse()
                .ok()?;
            let command = read("cmdline")?.replace('\0', " ").trim_end().to_owned();
            let is_system = pid == 1 || read("cgroup")?.contains("/system.slice/dbus.service");
            (!is_system).then_some(HostProcess {
                pid,
                parent,
                command,
            })
        };
        let entries = fs::read_dir(self.reach("/proc")).expect("the host runs");
        entries.flatten().filter_map(describe).collect()
    }

    /// Sends a signal, given by name or number, to a process inside.
    #[track_caller]
    pub fn kill(&self, pid: u32, signal: &str) {
        self.sh(&format!("kill -{signal} {pid}"));
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // Closes the holder's input first, which is what ends it.
        let _ = self.holder.wait();
    }
}

pub(crate) fn write_file(path: &Path, content: &[u8], mode: u32) {
    fs::create_dir_all(path.parent().expect("a file has a folder"))
        .and_then(|()| fs::write(path, content))
        .and_then(|()| fs::set_permissions(path, Permissions::from_mode(mode)))
        .unwrap_or_else(|error| panic!("write {path:?}: {error}"));
}
