//! Containers that runc makes, or another runtime with its command line.

mod binary;
mod call;
mod crun;
mod engine;
mod exec_fifo;
mod old_runc;
mod verbs;
mod version;

pub use binary::{features, locate};
pub use engine::RuntimeEngine;
pub use verbs::Runc;
pub use version::identify;
