//! The pass: prepares a container's root for the NVIDIA driver in one go.
//!
//! The shim plans what is to be done, as an [`input::PassInput`]. The OCI runtime then starts the
//! shim's binary as a hook, and [`run`] carries that out. Only this short-lived process parses
//! image content. Each folder imports only those after it: `pass`, `root`, `formats`, `input`.

pub mod formats;
pub mod input;
mod pass;
mod root;

pub use pass::run;
pub use pass::warnings::{FAILURE_PREFIX, WARNINGS_FILE, keep_ends, take_warnings};
pub use root::Root;

/// The first argument with which the OCI runtime starts the shim's binary as the pass.
pub const SUBCOMMAND: &str = "prepare-root";

/// How many seeds a property test tries: `usual`, times `CDI_SHIM_FUZZ`.
#[cfg(test)]
fn rounds(usual: u64) -> u64 {
    usual * std::env::var("CDI_SHIM_FUZZ").map_or(1, |factor| factor.parse().expect("a number"))
}
