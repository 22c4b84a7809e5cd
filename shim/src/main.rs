//! A containerd runtime v2 shim that injects CDI devices and delegates to runc.

mod action;
mod bundle;
mod caller;
mod cgroup;
mod container;
mod devices;
mod error;
mod events;
mod io;
mod message;
mod options;
mod pod;
mod process;
mod program;
mod reaper;
mod rootfs;
mod runc;
mod server;
mod service;
mod shortcut;
mod sys;

use std::ffi::OsString;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail};

const PROGRAM: &str = env!("CARGO_PKG_NAME");
const VERSION: &str = env!("CARGO_PKG_VERSION");
const RUNTIME_TYPE: &str = "io.containerd.cdi.v2";

/// Where the shims of a node keep what need not outlive a reboot.
fn run_directory() -> std::io::Result<&'static Path> {
    let path = Path::new("/run/cdi-shim");
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    Ok(path)
}

fn main() -> ExitCode {
    let mut args = std::env::args_os().skip(1).peekable();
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
        rootfs::HOLD_NAMESPACE_ACTION => rootfs::hold_namespace(),
        other => bail!(
            "unknown action {other:?}: containerd runs this program; \
             try `ctr run --runtime {RUNTIME_TYPE} ...`"
        ),
    }
}
