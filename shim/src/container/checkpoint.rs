//! Checkpoints, through runc and CRIU.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use containerd_shim::protos::shim::oci::CheckpointOptions;

use super::Container;
use crate::sys::caller::Caller;
use crate::task::message::{self, Any};
use crate::task::process::Phase;

impl Container {
    pub fn checkpoint(&self, image: &str, options: &Any, caller: &Caller) -> Result<()> {
        let options: CheckpointOptions =
            message::unpack(message::RUNC_PACKAGE, options)?.unwrap_or_default();
        let runc = &self.engine.runtime()?.runc;
        let _turn = self.init.wait_for_turn(caller)?;
        match self.init.phase() {
            Phase::Running | Phase::Paused => {}
            Phase::Created => bail!("cannot checkpoint a task in created state"),
            phase => bail!("cannot checkpoint a {} container", phase.name()),
        }
        let work = match options.work_path.as_str() {
            "" => self.bundle.path().join("work/criu-work"),
            path => PathBuf::from(path),
        };
        let outcome = runc
            .checkpoint(image, &work, &options, caller)
            .inspect_err(|_| self.thaw_if_cut_short(caller))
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
}
