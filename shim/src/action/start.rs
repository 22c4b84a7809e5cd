//! `start`: finds the pod's server, or forks to become it.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use containerd_shim::logger::FifoLogger;
use containerd_shim::{Flags, StartOpts};
use log::LevelFilter;
use nix::unistd::{self, Pid};

use super::bootstrap;
use crate::task::bundle::Bundle;
use crate::task::cgroup;
use crate::task::daemon::Daemon;
use crate::task::options::Options;
use crate::{server, sys};

pub fn start(flags: &Flags) -> Result<()> {
    ensure!(
        !flags.id.is_empty() && !flags.namespace.is_empty(),
        "start needs -id and -namespace"
    );
    let (request, is_new_form) = bootstrap::parse(&super::read_input()?, flags);
    let daemon = Daemon::identify(is_new_form);
    let bundle = Bundle::new(std::env::current_dir()?);
    let group = cdi::oci::cri::shim_group(&bundle.config())?;
    let address = request.socket_address(group.as_ref().unwrap_or(&request.id));
    bundle.write_address(&address)?;
    bundle.record_shim(&std::env::current_exe()?)?;

    let socket = server::socket_path(&address);
    if UnixStream::connect(socket).is_err() {
        place_shim(&request)?;
        let (mut news, mut messenger) = std::io::pipe()?;
        // The server is a copy of this process, which saves loading the program a second time.
        if sys::fork_single_threaded()?.is_child() {
            // Not before the fork: containerd kills `start` at a cancel, which would leave the socket.
            let listener = bind(socket).with_context(|| format!("listen on {socket:?}"))?;
            let _ = messenger.write_all(&[0]);
            drop((news, messenger));
            return listener.map_or(Ok(()), |listener| {
                detach(&bundle, request.debug)?;
                server::serve(listener, socket, &bundle, &request, daemon)
            });
        }
        drop(messenger);
        ensure!(news.read(&mut [0])? == 1, "the pod's server did not start");
    }
    super::reply(&bootstrap::reply_for(daemon, &address)?)
}

/// `None` if the pod's server is listening already.
fn bind(socket: &Path) -> std::io::Result<Option<UnixListener>> {
    if let Some(directory) = socket.parent() {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(directory)?;
    }
    let listener = match UnixListener::bind(socket) {
        Err(error) if error.kind() == ErrorKind::AddrInUse => {
            if UnixStream::connect(socket).is_ok() {
                return Ok(None);
            }
            let _ = fs::remove_file(socket);
            UnixListener::bind(socket)?
        }
        listener => listener?,
    };
    fs::set_permissions(socket, Permissions::from_mode(0o600))?;
    Ok(Some(listener))
}

/// Sets what the server inherits, while a failure can still be reported to containerd.
fn place_shim(request: &StartOpts) -> Result<()> {
    for extension in &request.extensions {
        let options = Options::decode(Some(extension))?;
        if !options.shim_cgroup.is_empty() {
            cgroup::join(&options.shim_cgroup)?;
        }
    }
    if std::env::var_os("SCHED_CORE").is_some_and(|value| !value.is_empty()) {
        sys::create_core_scheduling_cookie().context("enable core scheduling")?;
    }
    Ok(containerd_shim::cgroup::adjust_oom_score(
        std::process::id(),
    )?)
}

/// Lets go of containerd's pipes, which it reads to their end, and logs to the bundle's FIFO.
fn detach(bundle: &Bundle, debug: bool) -> Result<()> {
    // Open for reading too, the FIFO keeps lines while containerd is down; when full, it drops them.
    let open = |path: &Path| {
        File::options()
            .read(true)
            .write(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(path)
    };
    let null = open(Path::new("/dev/null"))?;
    let log = open(&bundle.path().join("log")).or_else(|_| null.try_clone())?;
    unistd::dup2_stdin(&null)?;
    unistd::dup2_stdout(&null)?;
    unistd::dup2_stderr(&log)?;
    log::set_boxed_logger(Box::new(FifoLogger::with_file(log)))?;
    log::set_max_level(if debug {
        LevelFilter::Debug
    } else {
        LevelFilter::Info
    });
    unistd::setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
    // The first bundle can be removed while the pod lives on.
    Ok(unistd::chdir("/")?)
}
