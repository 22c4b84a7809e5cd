//! Makes, applies and records the one plan for a container.

mod collect;
mod resolve;
mod select;

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::guard::Decision;
use crate::nvidia::Request;
use crate::oci::edits::{Edits, ProcessEdits};
use crate::oci::{OciConfig, bundle};
use crate::spec::DeviceName;
use crate::{Error, files};
pub use resolve::{plan, plan_with, request_of, verdict};

const RECORD_VERSION: u32 = 1;

/// All that was decided for one container. The shim applies it and `cdi-shim explain` prints it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Plan {
    /// `None` if the container asks for nothing.
    pub request: Option<Request>,
    pub decision: Option<Decision>,
    /// The devices that it gets, spelled as their specs spell them.
    pub devices: Vec<DeviceName>,
    /// The spec files that define them.
    pub specs: Vec<String>,
    pub edits: Edits,
    pub(crate) warnings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Record<P> {
    version: u32,
    plan: P,
}

#[derive(Serialize)]
struct Summary<'a> {
    request: &'a [DeviceName],
    source: crate::Source,
    decision: &'static str,
    reason: &'a str,
    devices: &'a [DeviceName],
}

impl Plan {
    /// Whether `config.json` can stay as it is.
    pub fn is_empty(&self) -> bool {
        self.edits == Edits::default()
    }

    /// Makes the edits. Making them again changes nothing.
    pub fn apply(&self, config: &mut OciConfig) -> Result<(), Error> {
        self.edits.apply(config)
    }

    /// What the log should say. An empty plan can have warnings too.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The fields of the create's log line, if anything was requested.
    pub fn summary(&self) -> Option<impl Serialize> {
        let (request, decision) = (self.request.as_ref()?, self.decision.as_ref()?);
        Some(Summary {
            request: &request.devices,
            source: request.source,
            decision: decision.label(),
            reason: decision.reason(),
            devices: &self.devices,
        })
    }

    /// Where the mounts that this plan adds are made.
    pub fn mount_destinations(&self) -> Vec<String> {
        let paths = self.edits.mounts.iter().map(|mount| mount.destination());
        paths.map(|path| path.to_string_lossy().into()).collect()
    }

    /// What each exec in the container needs.
    pub fn process_edits(&self) -> ProcessEdits {
        self.edits.process.clone()
    }

    /// Leaves the plan in the container's bundle.
    pub fn record(&self, bundle: &Path) -> Result<(), Error> {
        let path = bundle.join(bundle::PLAN);
        let record = Record {
            version: RECORD_VERSION,
            plan: self,
        };
        files::write_json(&path, &record)
    }

    /// The plan that a container was created with, if the shim recorded one.
    pub fn recorded(bundle: &Path) -> Result<Option<Self>, Error> {
        let path = bundle.join(bundle::PLAN);
        let unreadable = |cause: &dyn std::fmt::Display| Error::file("read", &path, cause);
        let Some(bytes) = files::read_if_present(&path).map_err(|it| unreadable(&it))? else {
            return Ok(None);
        };
        let record: Record<serde_json::Value> =
            serde_json::from_slice(&bytes).map_err(|it| unreadable(&it))?;
        if record.version != RECORD_VERSION {
            let cause = format!("it has version {}; use a newer cdi-shim", record.version);
            return Err(unreadable(&cause));
        }
        serde_json::from_value(record.plan).map_err(|it| unreadable(&it))
    }
}
