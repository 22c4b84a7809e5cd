//! Checkpoint and restore, through runc and CRIU.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use containerd_shim::protos::shim::oci::CheckpointOptions;

use super::Container;
use super::devices::report_hook_warnings;
use crate::engine::runc::Restore;
use crate::sys::caller::Caller;
use crate::task::message::{self, Any};
use crate::task::process::Phase;

impl Container {
    pub fn checkpoint(&self, image: &str, options: &Any, caller: &Caller) -> Result<()> {
        let options: CheckpointOptions =
            message::unpack(message::RUNC_PACKAGE, options)?.unwrap_or_default();
        let _turn = self.init.take_turn();
        match self.init.phase() {
            Phase::Running | Phase::Paused => {}
            Phase::Created => bail!("cannot checkpoint a task in created state"),
            phase => bail!("cannot checkpoint a {} container", phase.name()),
        }
        let work = match options.work_path.as_str() {
            "" => self.bundle.path().join("work/criu-work"),
            path => PathBuf::from(path),
        };
        let outcome = self
            .runc
            .checkpoint(image, &work, &options, caller)
            .with_context(|| {
                let kept = self.bundle.path().join("criu-dump.log");
                match fs::copy(work.join("dump.log"), &kept) {
                    Ok(_) => format!("checkpoint, logged in {kept:?}"),
                    Err(_) => "checkpoint".into(),
                }
            });
        if options.work_path.is_empty() {
            let _ = fs::remove_dir_all(&work);
        }
        outcome
    }

    /// Call it with the init's turn held.
    pub(super) fn restore(self: &Arc<Self>, from: &Restore, caller: &Caller) -> Result<()> {
        let restore = |ends| self.runc.restore(from, ends, caller);
        let launched = self
            .init
            .launch(&self.bundle, self.io_owner, caller, restore);
        report_hook_warnings(&self.id, &self.bundle, launched)
            .inspect_err(|_| self.init.set_phase(Phase::Abandoned))?;
        self.supervise_init();
        Ok(())
    }
}
