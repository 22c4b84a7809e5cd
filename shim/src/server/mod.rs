//! The pod's long-lived process: one thread that serves ttrpc and copies output, one that reaps,
//! and pool threads, gone when idle, for all that can block.

mod pod;
mod service;

use std::os::unix::net::UnixListener as StdListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use containerd_shim::StartOpts;
use containerd_shim::protos::shim_async::create_task;
use containerd_shim::protos::ttrpc::asynchronous::Server;
use containerd_shim::protos::ttrpc::asynchronous::transport::Listener;
use nix::unistd::{getegid, geteuid};
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::{SignalKind, signal};

use crate::container::{PodContext, Standby};
use crate::sys;
use crate::task::bundle::Bundle;
use crate::task::daemon::Daemon;
use crate::task::events::Events;
use pod::Pod;
use service::Service;

/// The two versions have the same methods and messages.
const SERVICE_NAMES: [&str; 2] = ["containerd.task.v2.Task", "containerd.task.v3.Task"];
const POOL_THREAD_LINGER: Duration = Duration::from_millis(250);
/// More than containerd has calls under way, so that a `Kill` never queues behind stuck ones.
const MAX_POOL_THREADS: usize = 1 << 16;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub fn socket_path(address: &str) -> &Path {
    Path::new(address.trim_start_matches("unix://"))
}

/// Serves until the pod is gone, and ends the process.
pub fn serve(
    listener: StdListener,
    socket: &Path,
    bundle: &Bundle,
    request: &StartOpts,
    daemon: Daemon,
) -> Result<()> {
    nix::sys::prctl::set_child_subreaper(true)?;
    sys::raise_file_limit()?;
    sys::use_one_heap();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_io_events_per_tick(64)
        .max_blocking_threads(MAX_POOL_THREADS)
        .thread_keep_alive(POOL_THREAD_LINGER)
        .on_thread_stop(sys::trim_heap)
        .build()?;
    runtime.block_on(run(listener, socket, bundle, request, daemon))?;
    // Dropping the runtime would wait for pool threads, and one may be stuck in the kernel.
    std::process::exit(0)
}

async fn run(
    listener: StdListener,
    socket: &Path,
    bundle: &Bundle,
    request: &StartOpts,
    daemon: Daemon,
) -> Result<()> {
    let pod = Arc::new(Pod::new(PodContext {
        namespace: request.namespace.clone(),
        program: own_path()?,
        daemon,
        events: Events::start(&request.ttrpc_address, &request.namespace),
        standby: Standby::default(),
    }));
    let service = Arc::new(Service(pod.clone()));
    let services = SERVICE_NAMES.into_iter().flat_map(|name| {
        create_task(service.clone())
            .into_values()
            .map(move |methods| (name.into(), methods))
    });
    let mut server = Server::new()
        .add_listener(connections(listener, pod.clone())?)
        .register_service(services.collect());
    server.start().await?;

    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    // Operators send this to the stock shim for a stack dump; it must not end a pod.
    let _harmless = signal(SignalKind::user_defined1())?;
    tokio::select! {
        () = pod.finished(bundle) => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    let _ = std::fs::remove_file(socket);
    // Not sooner: until now, it would have had the socket to remove.
    if pod.is_empty() {
        pod.context.standby.dismiss();
    }
    pod.context.events.flush().await;
    sys::chores::finish().await;
    Ok(())
}

/// Where this program is installed, even if an upgrade has just replaced its file.
fn own_path() -> Result<PathBuf> {
    let path = std::env::current_exe()?;
    let replaced = path
        .to_str()
        .and_then(|path| path.strip_suffix(" (deleted)"));
    Ok(replaced.map_or_else(|| path.clone(), PathBuf::from))
}

fn connections(listener: StdListener, pod: Arc<Pod>) -> Result<Listener> {
    listener.set_nonblocking(true)?;
    let state = (UnixListener::from_std(listener)?, pod, None);
    let next = |(listener, pod, mut daemon): (UnixListener, Arc<Pod>, Option<u32>)| async move {
        let (stream, peer) = accept(&listener).await;
        // The `start` and `delete` actions connect too, so another pid alone proves no restart.
        let restarted = daemon.take_if(|pid| sys::kill(*pid, 0).is_err()).is_some();
        pod.note_new_connection(restarted);
        Some((Ok(stream), (listener, pod, daemon.or(peer))))
    };
    Ok(Listener::new(futures::stream::unfold(state, next)))
}

/// Gives the peer's pid too.
async fn accept(listener: &UnixListener) -> (UnixStream, Option<u32>) {
    let ours = (geteuid().as_raw(), getegid().as_raw());
    loop {
        match listener
            .accept()
            .await
            .and_then(|(stream, _)| Ok((stream.peer_cred()?, stream)))
        {
            Ok((peer, stream)) if (peer.uid(), peer.gid()) == ours => {
                return (stream, peer.pid().map(i32::cast_unsigned));
            }
            Ok(_) => log::warn!("refused a connection from another user"),
            Err(error) => {
                log::warn!("accept a connection: {error}");
                tokio::time::sleep(ACCEPT_RETRY).await;
            }
        }
    }
}
