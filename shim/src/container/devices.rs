//! Gives a container its devices: the plan from `cdi`, then NVIDIA's hooks folded into one pass.

use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use cdi::{OciConfig, ProcessEdits, Settings};

use crate::sys::caller::Caller;
use crate::sys::program;
use crate::task::bundle::Bundle;

pub struct Injection<'a> {
    pub id: &'a str,
    pub bundle: &'a Bundle,
    pub settings: &'a Settings,
    /// The shim's own binary, which runs the pass.
    pub program: &'a Path,
    pub restoring: bool,
}

impl Injection<'_> {
    /// Edits the bundle's `config.json`, and returns the edits that each exec needs again.
    pub fn apply(&self, config: &mut OciConfig) -> Result<ProcessEdits> {
        let began = Instant::now();
        let run = |command, limit| program::output(command, &Caller::with_patience(limit));
        let plan = cdi::plan_with(config, self.settings, &run).inspect_err(|error| {
            let micros = began.elapsed().as_micros();
            log::warn!(container = self.id, micros; "device request failed: {error}");
        })?;
        plan.apply(config)?;
        let folded = hooks::fold(
            config.json_mut(),
            &hooks::FoldOptions {
                program: self.program,
                bundle: self.bundle.path(),
                disabled: &self.settings.disabled_hooks,
                shortcuts: self.settings.shortcuts,
                movable_mounts: &plan.mount_destinations(),
                restoring: self.restoring,
            },
        )?;
        if folded.changed || !plan.is_empty() {
            config.save(&self.bundle.config())?;
        }
        warn(self.id, plan.warnings().iter().chain(&folded.warnings));
        if let Some(summary) = plan.summary() {
            plan.record(self.bundle.path())?;
            let (plan, micros) = (
                serde_json::to_string(&summary)?,
                began.elapsed().as_micros(),
            );
            log::info!(container = self.id, plan, micros; "device request");
        }
        Ok(plan.process_edits())
    }
}

/// runc discards the output of a hook that succeeds, so the pass leaves its warnings for us.
/// crun does not even say why a hook failed, so that is added to the runtime's `outcome`.
pub fn report_hook_warnings<T>(id: &str, bundle: &Bundle, outcome: Result<T>) -> Result<T> {
    let warnings = hooks::take_warnings(bundle.path());
    warn(id, &warnings);
    let failure = warnings
        .iter()
        .find_map(|line| line.strip_prefix(hooks::FAILURE_PREFIX));
    outcome.map_err(|error| match failure {
        Some(failure) if !format!("{error:#}").contains(failure) => {
            error.context(failure.to_owned())
        }
        _ => error,
    })
}

fn warn<'w>(id: &str, warnings: impl IntoIterator<Item = &'w String>) {
    for warning in warnings {
        log::warn!(container = id; "{warning}");
    }
}
