//! Prepares a container's root for the NVIDIA driver in one pass.
//!
//! The crate has two halves that run in different processes. [`fold`] runs in the shim and turns
//! the NVIDIA hooks of an OCI spec into a plan. The OCI runtime then starts the shim's binary as a
//! hook, and [`run`] carries the plan out. Only that short-lived process parses image content.

mod criu;
mod error;
mod fold;
pub mod formats;
pub mod input;
mod pass;
mod root;

pub use criu::{Criu, criu_variable};
pub use error::Error;
pub use fold::{FoldOptions, Folded, fold};
pub use pass::run;
pub use pass::warnings::{FAILURE_PREFIX, take_warnings};

/// The first argument with which the OCI runtime starts the shim's binary as the pass.
pub const SUBCOMMAND: &str = "prepare-root";

/// How many seeds a property test tries: `usual`, times `CDI_SHIM_FUZZ`.
#[cfg(test)]
fn rounds(usual: u64) -> u64 {
    usual * std::env::var("CDI_SHIM_FUZZ").map_or(1, |factor| factor.parse().expect("a number"))
}
