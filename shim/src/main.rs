//! A containerd runtime v2 shim that injects CDI devices and delegates to runc.
//!
//! Each folder imports only those after it: `action`, `server`, `container`, `engine`, `task`, `sys`.

mod action;
mod container;
mod engine;
mod server;
mod sys;
mod task;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail};

use task::rootfs;

const PROGRAM: &str = env!("CARGO_PKG_NAME");
const VERSION: &str = env!("CARGO_PKG_VERSION");
const RUNTIME_TYPE: &str = "io.containerd.cdi.v2";

fn main() -> ExitCode {
    let mut args = std::env::args_os().peekable();
    if args
        .next()
        .is_some_and(|name| Path::new(&name).ends_with(cdi::HOOK_PROGRAM))
    {
        return action::hook(args);
    }
    if args.next_if(|first| first == hooks::SUBCOMMAND).is_some() {
        return hooks::run(args);
    }
    match run(&args.collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{PROGRAM}: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(args: &[OsString]) -> Result<()> {
    let flags = containerd_shim::parse(args)?;
    match flags.action.as_str() {
        _ if flags.version => {
            println!("{PROGRAM} {VERSION}");
            Ok(())
        }
        _ if flags.info => action::info(),
        "start" => action::start(&flags),
        "delete" => action::delete(&flags),
        container::STANDBY_ACTION => action::standby(),
        rootfs::HOLD_NAMESPACE_ACTION => rootfs::hold_namespace(),
        other => bail!(
            "unknown action {other:?}: containerd runs this program; \
             try `ctr run --runtime {RUNTIME_TYPE} ...`"
        ),
    }
}
