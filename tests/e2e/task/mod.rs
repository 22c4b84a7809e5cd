//! All that the stock shim does. Most tests run on both shims.

pub mod checkpoint;
mod events;
pub mod io;
mod namespaces;
mod old_kernel;
mod oom;
mod options;
mod protocol;
mod rootfs;
mod runtimes;
mod states;
mod stats;
