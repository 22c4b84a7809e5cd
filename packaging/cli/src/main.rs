//! `cdi-shim`: installs, checks and explains the shim on a node.
//!
//! Each folder imports only those after it: `commands`, `install`, `target`, `node`, `config`.

mod commands;
mod config;
mod exit;
mod files;
mod install;
mod interrupt;
mod node;
mod output;
mod program;
mod target;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use self::commands::Cli;
use self::exit::Stop;

fn main() -> ExitCode {
    let cli = Cli::parse();
    let result = cli.run();
    let code = match &result {
        Ok(code) => *code,
        Err(error) => {
            output::error(error, cli.json);
            exit::code(error)
        }
    };
    if cli.stays() && touched_the_node(&result) {
        interrupt::wait_for_signal();
    }
    code.into()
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
