//! Decides which devices a container gets, and edits its OCI config to match.
//!
//! ```text
//! config.json ──▶ Request ──▶ guard ──▶ Specs ──▶ Plan ──▶ config.json
//! ```
//!
//! [`plan_with`] makes a [`Plan`] for a container that is being created. [`plan`] makes the same
//! one without side effects, for tools that only look. Everything here is synchronous.

mod catalog;
mod config;
mod edits;
mod error;
mod extras;
mod files;
mod generate;
mod guard;
mod mig;
mod name;
mod numbers;
mod plan;
mod request;
mod resolve;
mod select;
mod settings;
pub mod spec;

pub use catalog::{Definition, SpecFile, Specs};
pub use config::OciConfig;
pub use edits::{Edits, ProcessEdits, StagedHook};
pub use error::Error;
pub use extras::Extra;
pub use files::write_atomically;
pub use generate::{Run, generate_spec};
pub use guard::{Decision, GUARD_VARIABLE, guard_is_armed};
pub use name::{DeviceName, NVIDIA_GPU_KIND, is_index, is_uuid};
pub use plan::Plan;
pub use request::{Request, Source};
pub use resolve::{plan, plan_with, request_of, verdict};
pub use settings::{GuardMode, GuardSettings, Mode, Settings, is_nvidia_wrapper};
