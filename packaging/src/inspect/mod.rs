//! `doctor`, `devices` and `explain`. Nothing here changes the node.

pub mod devices;
pub mod doctor;
pub mod explain;
pub mod gpus;
pub mod requests;
