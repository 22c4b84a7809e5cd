//! The crate's behaviour through its public interface, on a node laid out in a temporary folder.

mod edits;
mod fixture;
mod guard;
mod handover;
mod layout;
mod properties;
mod renewal;
mod requests;
mod settings;
mod specs;
mod stored;
