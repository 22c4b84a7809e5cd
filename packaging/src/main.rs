//! `cdi-shim`: installs, checks and explains the shim on a node.

mod cli;
mod config;
mod containerd;
mod exit;
mod files;
mod inspect;
mod output;
mod program;
mod setup;

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{CommandFactory, Parser};

use self::cli::{Cli, Command, NodeArgs};
use self::containerd::Containerd;
use self::exit::Stop;
use self::inspect::{devices, doctor, explain};
use self::output::report;
use self::setup::{install, shim_file, uninstall};

fn main() -> ExitCode {
    let cli = Cli::parse();
    let result = run(&cli);
    let code = match &result {
        Ok(code) => *code,
        Err(error) => {
            output::error(error, cli.json);
            exit::code(error)
        }
    };
    if cli.command.change().is_some_and(|it| it.stay) && touched_the_node(&result) {
        setup::wait_for_signal();
    }
    code.into()
}

fn run(cli: &Cli) -> Result<u8> {
    ensure!(
        cli.command.change().is_none() || nix::unistd::geteuid().is_root(),
        "only root can read containerd's state and change the node: run this with sudo"
    );
    match &cli.command {
        Command::Install(args) => {
            let shim = shim_file::bundled(args.shim.as_deref())?;
            report(&install::run(&node(&cli.node)?, args, &shim)?, cli.json)?;
        }
        Command::Uninstall(args) => report(&uninstall::run(&node(&cli.node)?, args)?, cli.json)?,
        Command::Doctor(args) => {
            let shim = shim_file::bundled(None).ok();
            let diagnosis = doctor::run(&node(&cli.node)?, args, shim.as_deref());
            report(&diagnosis, cli.json)?;
            if !diagnosis.healthy {
                return Ok(exit::FAILED);
            }
        }
        Command::Devices => report(&devices::run(&node(&cli.node)?)?, cli.json)?,
        Command::Explain(args) => {
            let explanation = explain::run(&node(&cli.node)?, args)?;
            report(&explanation, cli.json)?;
            if explanation.fails() {
                return Ok(exit::FAILED);
            }
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "cdi-shim", &mut script);
            output::print(&String::from_utf8(script)?);
        }
    }
    Ok(exit::SUCCESS)
}

/// From here on, every path is the node's.
fn node(args: &NodeArgs) -> Result<Containerd> {
    if let Some(root) = &args.host_root {
        std::os::unix::fs::chroot(root)
            .and_then(|()| std::env::set_current_dir("/"))
            .with_context(|| format!("cannot enter the node's root {root:?}"))?;
    }
    Ok(Containerd::find(args))
}

/// A refusal costs nothing to repeat. A change that failed would restart containerd each time.
fn touched_the_node(result: &Result<u8>) -> bool {
    let Err(error) = result else {
        return true;
    };
    matches!(
        error.downcast_ref(),
        Some(Stop::RolledBack(_) | Stop::RollbackFailed { .. })
    )
}
