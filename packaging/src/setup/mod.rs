//! `install` and `uninstall`: the only code that changes the node.

mod gpus;
pub mod install;
mod interrupt;
mod managed;
mod nodeadm;
mod plan;
pub mod record;
mod report;
mod restart;
pub mod shim_file;
mod transaction;
pub mod uninstall;

pub use self::interrupt::wait_for_signal;
pub use self::transaction::is_pending;
