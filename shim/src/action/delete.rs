//! `delete`: cleans up after a task. containerd runs it after every task, not only after a crash.

use std::io::{ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use containerd_shim::protos::protobuf::Message;
use containerd_shim::{DeleteResponse, Flags};

use crate::bundle::{Bundle, Leftover};
use crate::caller::{Caller, block_on, with_runtime};
use crate::reaper::Exit;
use crate::runc::Runc;
use crate::{message, rootfs, server, shortcut};

/// With the time that a program gets after its caller leaves, this fits containerd's five seconds.
const RUNC_PATIENCE: Duration = Duration::from_millis(1500);
/// A dying server's socket still accepts for a moment, and then resets the connection.
const DYING_TIME: Duration = Duration::from_millis(100);

pub fn delete(flags: &Flags) -> Result<()> {
    let bundle = Bundle::new(
        std::env::current_dir()
            .unwrap_or_default()
            .join(&flags.bundle),
    );
    if !shortcut::was_deleted_cleanly(&bundle) {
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
        remove_all(tasks, flags.namespace.clone())?;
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
fn remove_all(tasks: Vec<Leftover>, namespace: String) -> Result<()> {
    with_runtime(move || {
        let removals = tasks.into_iter().map(|task| {
            let namespace = namespace.clone();
            tokio::task::spawn_blocking(move || remove(task, &namespace))
        });
        block_on(futures::future::try_join_all(removals))?;
        Ok(())
    })
}

/// Reports failures as warnings: an error would only make containerd skip its own clean-up.
fn remove(task: Leftover, namespace: &str) {
    let (id, bundle) = (&task.id, &task.bundle);
    let delete = || -> Result<()> {
        let options = task.options?.unwrap_or_default();
        let runc = Runc::new(&options, namespace, id, bundle);
        runc.force_delete(&Caller::with_patience(RUNC_PATIENCE))
    };
    for result in [delete(), rootfs::unmount(bundle)] {
        if let Err(error) = result.with_context(|| format!("clean up task {id:?}")) {
            eprintln!("{error:#}");
        }
    }
}
