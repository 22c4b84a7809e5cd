//! `cdi-plan.json`: the plan as it stays in the container's bundle.
//!
//! Version 1 has no layout, and was not written if containerd had injected the GPU. The bundle's
//! `config.json` fills both gaps.

use std::fmt::Display;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::layout::{Layout, LeftOut, PlannedHook};
use super::model::Plan;
use crate::oci::{OciConfig, bundle};
use crate::{Error, files};

const VERSION: u32 = 2;

#[derive(Serialize, Deserialize)]
struct Record<P> {
    version: u32,
    plan: P,
}

impl Plan {
    /// Leaves the plan in the container's bundle.
    pub fn record(&self, bundle: &Path) -> Result<(), Error> {
        let record = Record {
            version: VERSION,
            plan: self,
        };
        files::write_json(&bundle.join(bundle::PLAN), &record)
    }

    /// The plan that a container was created with, if it has anything to do with devices.
    pub fn recorded(bundle: &Path) -> Result<Option<Self>, Error> {
        let path = bundle.join(bundle::PLAN);
        let unreadable = |cause: &dyn Display| Error::file("read", &path, cause);
        let Some(bytes) = files::read_if_present(&path).map_err(|it| unreadable(&it))? else {
            let layout = applied_layout(bundle, hooks::SUBCOMMAND)?;
            let layout = layout.filter(|it| it.passes().next().is_some());
            return Ok(layout.map(|layout| Self {
                layout: Some(layout),
                ..Self::default()
            }));
        };
        let record: Record<&RawValue> =
            serde_json::from_slice(&bytes).map_err(|it| unreadable(&it))?;
        if !(1..=VERSION).contains(&record.version) {
            let cause = format!("it has version {}; use a newer cdi-shim", record.version);
            return Err(unreadable(&cause));
        }
        let mut plan: Self =
            serde_json::from_str(record.plan.get()).map_err(|it| unreadable(&it))?;
        if record.version == 1 {
            plan.layout = applied_layout(bundle, "")?;
        }
        Ok(Some(plan))
    }

    /// Adds the pass's warnings to the record, and takes out the mounts that it had to do without.
    pub fn record_pass_warnings(bundle: &Path, warnings: &[String]) -> Result<(), Error> {
        let Some(mut plan) = Self::recorded(bundle)? else {
            return Ok(());
        };
        for warning in warnings {
            match plan.take_failed_mount(warning) {
                Some(left_out) => plan.left_out.push(left_out),
                None => plan.warnings.push(warning.clone()),
            }
        }
        plan.record(bundle)
    }

    fn take_failed_mount(&mut self, warning: &str) -> Option<LeftOut> {
        let bind = self
            .layout
            .as_mut()?
            .hooks
            .iter_mut()
            .find_map(|hook| match hook {
                PlannedHook::Pass { input, .. } if !input.restoring => input
                    .mounts
                    .extract_if(.., |bind| warning.starts_with(&bind.failure()))
                    .next(),
                _ => None,
            })?;
        self.edits
            .mounts
            .retain(|mount| *mount.destination() != bind.destination);
        Some(LeftOut::new(bind.destination.to_string_lossy(), warning))
    }
}

/// `None` if the bundle has no config, or one without the text `needle`, which spares parsing it.
fn applied_layout(bundle: &Path, needle: &str) -> Result<Option<Layout>, Error> {
    let path = bundle.join(bundle::CONFIG);
    let unreadable = |cause: &dyn Display| Error::file("read", &path, cause);
    let bytes = files::read_if_present(&path).map_err(|it| unreadable(&it))?;
    let Some(bytes) = bytes.filter(|it| memchr::memmem::find(it, needle.as_bytes()).is_some())
    else {
        return Ok(None);
    };
    let config = OciConfig::parse(&bytes).map_err(|it| unreadable(&it))?;
    Layout::of_applied(&config)
        .map(Some)
        .map_err(|it| unreadable(&it))
}
