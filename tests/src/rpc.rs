//! Blocking calls over gRPC.

use std::path::Path;
use std::sync::LazyLock;

use tokio::runtime::{Builder, Handle};
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Response, Status};

use crate::{NAMESPACE, deadline};

/// The outcome of a call to containerd.
pub type Result<T = (), E = Status> = std::result::Result<T, E>;

/// Runs a future to its end, from any thread.
pub fn block_on<F: Future>(future: F) -> F::Output {
    static RUNTIME: LazyLock<Handle> = LazyLock::new(|| {
        let runtime = Builder::new_current_thread()
            .enable_all()
            .build()
            .expect("start tokio");
        let handle = runtime.handle().clone();
        std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
        handle
    });
    RUNTIME.block_on(future)
}

/// Makes one gRPC call, and panics if it hangs.
#[track_caller]
pub fn call<T>(rpc: impl Future<Output = Result<Response<T>>>) -> Result<T> {
    let answer = block_on(async { tokio::time::timeout(deadline(), rpc).await });
    answer
        .expect("containerd did not answer")
        .map(Response::into_inner)
}

/// A channel that connects on first use, and again after a restart.
pub(crate) fn channel(socket: &Path) -> Channel {
    let endpoint = Endpoint::from_shared(format!("unix://{}", socket.display()));
    block_on(async { endpoint.expect("a socket's address").connect_lazy() })
}

pub(crate) fn namespaced<T>(message: T) -> Request<T> {
    containerd_client::with_namespace!(message, NAMESPACE)
}
