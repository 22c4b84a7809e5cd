//! Things going wrong around the shim. Each test ends with the leak check.

mod client;
mod daemon;
mod disk;
mod exits;
mod runc;
mod shim;
