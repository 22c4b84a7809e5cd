//! Removes a container by force, from its record alone and in whatever state it is.

use anyhow::Result;

use super::runc::Runc;
use crate::sys::caller::Caller;
use crate::task::bundle::Leftover;
use crate::task::record::EngineKind;

/// Every step is tried, whatever became of the one before. Blocks.
pub fn remove_by_force(task: &Leftover, namespace: &str, caller: &Caller) -> Result<()> {
    let Leftover { id, bundle, record } = task;
    let deleted = match record.engine {
        EngineKind::Runtime => {
            Runc::new(&record.options, namespace, id, bundle).force_delete(caller)
        }
        EngineKind::Sandbox => Ok(()),
    };
    let swept = record.cgroup(id).map_or(Ok(()), |cgroup| {
        cgroup.kill(caller)?;
        cgroup.remove(caller)
    });
    deleted.and(swept)
}
