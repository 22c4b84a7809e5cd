//! What one sample does.

pub mod burst;
pub mod pod;
pub mod task;
