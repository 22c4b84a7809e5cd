//! NVIDIA's rules: how a container asks for GPUs, what comes with them, and when their spec is
//! written again.

mod discover;
pub(crate) mod extras;
mod generate;
pub(crate) mod hook;
pub(crate) mod names;
mod presence;
mod renewal;
pub(crate) mod request;
pub(crate) mod suspect;
mod toolkit;

pub use discover::Discovered;
pub use discover::access::{Access, Run};
pub use extras::Extra;
pub use generate::generate;
pub use names::is_index;
pub use presence::{expects_driver, has_driver};
pub use renewal::Renewal;
pub use request::{Request, Source};
