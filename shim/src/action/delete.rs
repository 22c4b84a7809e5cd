//! `delete`: cleans up after a task. containerd runs it after every task, not only after a crash.

use std::io::{ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use containerd_shim::protos::protobuf::Message;
use containerd_shim::{DeleteResponse, Flags};
use tokio::time::{Instant, timeout_at};

use crate::engine::runc::{self, Runc};
use crate::server;
use crate::sys::caller::{block_on, with_runtime};
use crate::sys::reaper::{Child, Exit};
use crate::task::bundle::{Bundle, Leftover};
use crate::task::{message, rootfs};

/// containerd kills this process after five seconds. On a node that slow, runc finishes without us.
const RUNC_PATIENCE: Duration = Duration::from_secs(4);
/// A dying server's socket still accepts for a moment, and then resets the connection.
const DYING_TIME: Duration = Duration::from_millis(100);

pub fn delete(flags: &Flags) -> Result<()> {
    let bundle = Bundle::new(
        std::env::current_dir()
            .unwrap_or_default()
            .join(&flags.bundle),
    );
    if !runc::was_deleted_cleanly(&bundle) {
        let mut tasks = vec![Leftover {
            id: flags.id.clone(),
            bundle: bundle.clone(),
            options: bundle.read_options(),
        }];
        let address = bundle.read_address();
        if let Some(socket) = address
            .as_deref()
            .map(server::socket_path)
            .filter(|s| is_dead(s))
        {
            let _ = std::fs::remove_file(socket);
            // containerd runs no `delete` for these, and they would go on unsupervised.
            tasks.extend(bundle.joined());
        }
        let namespace = flags.namespace.clone();
        with_runtime(move || {
            remove_all(&tasks, &namespace);
            Ok(())
        })?;
    }
    let response = DeleteResponse {
        pid: bundle.read_pid("").unwrap_or(0),
        exit_status: Exit::KILLED,
        exited_at: message::some(SystemTime::now()),
        ..DeleteResponse::default()
    };
    super::reply(&response.write_to_bytes()?)
}

fn is_dead(socket: &Path) -> bool {
    let probe = || {
        let mut stream = UnixStream::connect(socket)?;
        stream.set_read_timeout(Some(DYING_TIME))?;
        stream.read(&mut [0])
    };
    !probe().is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

/// All at once: a sandbox's init does not exit before the processes that share its PID namespace.
/// Failures are warnings, since an error would only make containerd skip its own clean-up.
fn remove_all(tasks: &[Leftover], namespace: &str) {
    let deletes: Vec<_> = tasks
        .iter()
        .map(|task| start_delete(task, namespace))
        .collect();
    let deadline = Instant::now() + RUNC_PATIENCE;
    for (task, delete) in tasks.iter().zip(deletes) {
        let deleted = delete.and_then(|runc| {
            let exit = block_on(async { timeout_at(deadline, runc.exited()).await });
            let status = exit.context("the runtime is still deleting it")?.status;
            ensure!(
                status == 0,
                "the runtime's delete ended with exit status {status}"
            );
            Ok(())
        });
        for error in [deleted, rootfs::unmount(&task.bundle)]
            .into_iter()
            .filter_map(Result::err)
        {
            eprintln!("clean up task {:?}: {error:#}", task.id);
        }
    }
}

fn start_delete(task: &Leftover, namespace: &str) -> Result<Child> {
    let options = task
        .options
        .as_ref()
        .map_err(|error| anyhow!("{error:#}"))?;
    let options = options.clone().unwrap_or_default();
    Runc::new(&options, namespace, &task.id, &task.bundle).spawn_force_delete()
}
