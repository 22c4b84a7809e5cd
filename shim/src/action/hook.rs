//! Stands in for `nvidia-cdi-hook`, so that a generated spec needs no toolkit under other runtimes.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde_json::Value;

pub fn hook(arguments: impl Iterator<Item = OsString>) -> ExitCode {
    match pass_arguments(arguments) {
        Ok(arguments) => hooks::run(arguments.into_iter().map(Into::into)),
        Err(error) => {
            eprintln!("{}: {error:#}", crate::PROGRAM);
            ExitCode::FAILURE
        }
    }
}

fn pass_arguments(arguments: impl Iterator<Item = OsString>) -> Result<Vec<String>> {
    let state: Value = serde_json::from_slice(&super::read_input()?)
        .context("an OCI runtime runs this hook, and gives it the container's state")?;
    let bundle = state["bundle"]
        .as_str()
        .context("the container's state names no bundle")?;
    let arguments = Vec::from_iter(arguments.map(|it| it.to_string_lossy().into_owned()));
    Ok(cdi::lone_hook(&arguments, bundle.as_ref())?.to_arguments()?)
}
