//! A pod's pause process, which the shim makes without the runtime.

mod fallback;
mod faults;
mod likeness;

use testnode::{NAMESPACE, Node};

/// What the shim logs before its reason.
const FALLBACK: &str = "the runtime makes this sandbox: ";

fn runtime_knows(node: &Node, id: &str) -> bool {
    node.exists(format!("/run/containerd/runc/{NAMESPACE}/{id}"))
}

fn pid_of(node: &Node, id: &str) -> u32 {
    let file = format!("{}/init.pid", node.bundle(id));
    node.read(file).parse().unwrap()
}
