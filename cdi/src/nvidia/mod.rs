//! NVIDIA's rules: how a container asks for GPUs, what comes with them, and when their spec is
//! written again.

pub(crate) mod extras;
mod generate;
pub(crate) mod hook;
mod mig;
pub(crate) mod names;
mod presence;
pub(crate) mod renewal;
pub(crate) mod request;

pub use extras::Extra;
pub use generate::{Run, generate_spec};
pub use names::is_index;
pub use presence::{expects_driver, has_driver};
pub use request::{Request, Source};
