//! Installs, checks and explains cdi-shim on a node.

fn main() {}
