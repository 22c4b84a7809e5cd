//! Makes sure that an install takes no GPU from anyone unawares.

use std::path::Path;

use anyhow::Result;
use cdi::{GuardMode, Settings};
use clap::ValueEnum;

use crate::config::document::{self, Document};
use crate::config::edit::Edit;
use crate::config::tree::Overlay;
use crate::exit::Stop;
use crate::files;
use crate::node::{Container, requests};

#[derive(Clone, Copy, ValueEnum)]
pub enum GuardChoice {
    /// They do, from their next start
    Enforce,
    /// They keep them, and containerd's log names them
    Audit,
}

/// Stops if the guard would take devices from a container that has them now.
pub fn ensure_guard_takes_nothing(
    containers: &[Container],
    settings: &Settings,
) -> Result<(), Stop> {
    let lines: String = (requests::restricted(containers, settings))
        .map(|(container, decision)| format!("  {}: {decision}\n", container.name()))
        .collect();
    if lines.is_empty() {
        return Ok(());
    }
    Err(Stop::GuardUndecided(format!(
        "the allocation guard would refuse or cut the requests of these running containers when \
         they next start:\n{lines}run again with --guard enforce to accept that, or with \
         --guard audit to honour such requests and log them"
    )))
}

/// The edit of the settings file that makes the choice last.
pub fn guard_edit(choice: GuardChoice, settings: &Settings) -> Result<Option<Edit>> {
    let (mode, word) = match choice {
        GuardChoice::Enforce => (GuardMode::Enforce, "enforce"),
        GuardChoice::Audit => (GuardMode::Audit, "audit"),
    };
    if settings.guard.mode == mode {
        return Ok(None);
    }
    let path = Path::new(Settings::PATH);
    let mut file = Document::parse(&files::read(path)?.unwrap_or("version = 1\n".into()))?;
    document::set(file.table(&["guard"])?, "mode", &word.into())?;
    Edit::to(path, Some(file.to_string()), &Overlay::new()).map(Some)
}

/// A pod keeps the shim that it started with, also for containers that it starts later.
pub fn older_pods_note(containers: &[Container], settings: &Settings) -> Option<String> {
    let names: Vec<_> = requests::on_other_shims(containers, settings)
        .map(Container::name)
        .collect();
    (!names.is_empty()).then(|| {
        format!(
            "recreate the pods of {names:?}: they keep their old shim and runtime, also for \
             containers that restart"
        )
    })
}
