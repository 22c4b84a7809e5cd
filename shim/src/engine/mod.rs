//! What makes, starts, kills and deletes a container.

pub mod runc;
