//! A containerd runtime v2 shim that injects CDI devices and delegates to runc.

fn main() {}
