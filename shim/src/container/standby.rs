//! containerd cleans up after a dead shim through the sandbox's bundle alone. If the sandbox is
//! deleted before the containers that joined it, a second process stands by to do that instead.

use std::io::{PipeWriter, Write};
use std::os::unix::process::CommandExt;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::sys::program;
use crate::sys::reaper::{self, Child};
use crate::task::bundle::{Bundle, Leftover};

pub const STANDBY_ACTION: &str = "standby";

/// What the process reads from its input. The end of that input means that the shim has died.
#[derive(Serialize, Deserialize)]
pub struct Charge {
    pub namespace: String,
    pub address: Option<String>,
    pub tasks: Vec<Leftover>,
}

#[derive(Default)]
pub struct Standby(Mutex<Vec<(Child, PipeWriter)>>);

impl Standby {
    /// Does nothing unless containers that joined `sandbox` remain. Blocks.
    pub fn take_over_from(&self, sandbox: &Bundle, namespace: &str) -> Result<()> {
        let tasks = sandbox.joined();
        if tasks.is_empty() {
            return Ok(());
        }
        let charge = Charge {
            namespace: namespace.into(),
            address: sandbox.read_address(),
            tasks,
        };
        let start = || -> Result<()> {
            let (input, mut lifeline) = std::io::pipe()?;
            let mut command = program::command("/proc/self/exe");
            // Under another name and in another group, it outlives a kill that is aimed at shims.
            command.arg0("cdi-shim-standby").process_group(0);
            command.arg(STANDBY_ACTION).stdin(input);
            let child = reaper::spawn(command)?;
            lifeline.write_all(&serde_json::to_vec(&charge)?)?;
            self.0.lock().push((child, lifeline));
            Ok(())
        };
        start().context("start the standby for the pod's remaining containers")
    }

    /// For a pod that has no container left.
    pub fn dismiss(&self) {
        for (child, _lifeline) in self.0.lock().drain(..) {
            child.kill();
        }
    }
}
