//! Makes sure that an install takes no GPU from anyone unawares.

use std::path::Path;

use anyhow::{Context, Result};
use cdi::{GuardMode, NVIDIA_GPU_KIND, Settings, Specs};

use super::record::Edit;
use crate::cli::GuardChoice;
use crate::config::document::{self, Document};
use crate::config::tree::Overlay;
use crate::containerd::Container;
use crate::exit::Stop;
use crate::inspect::{gpus, requests};
use crate::output::progress;
use crate::{files, program};

/// The runtime that NVIDIA's wrapper calls, by the name that its settings give it.
pub fn wrapped_runc<'a>(settings: &'a Settings, search_path: &str) -> &'a str {
    let mut candidates = settings.runtimes.iter();
    let found = candidates.find(|name| program::find_in(name, search_path).is_some());
    found.map_or("runc", String::as_str)
}

/// NVIDIA's runtime asks the driver, so a real node can work today with no spec at all.
pub fn ensure_spec(settings: &Settings, dry_run: bool) -> Result<Option<String>> {
    let kind = &settings.default_kind;
    if !gpus::has_driver() || kind != NVIDIA_GPU_KIND {
        return Ok(None);
    }
    let generator = settings.find_nvidia_ctk();
    let flaw = match gpus::resolve_all(settings, kind) {
        Err(error) => error.to_string(),
        Ok(()) => match gpus::missing_names(&Specs::load(&settings.spec_dirs)) {
            None => return Ok(None),
            Some(flaw) if generator.is_none() => return Ok(Some(flaw)),
            Some(flaw) => flaw,
        },
    };
    let no_spec = || format!("this node has an NVIDIA driver but no usable CDI spec ({flaw})");
    let generator = generator.with_context(|| {
        format!(
            "{}, and no nvidia-ctk to write one: install nvidia-container-toolkit-base",
            no_spec()
        )
    })?;
    if dry_run {
        return Ok(Some(format!("{generator:?} would write a CDI spec")));
    }
    progress(format_args!("having {generator:?} write a CDI spec"));
    let run = |mut command, limit| program::output(&mut command, limit);
    let path = cdi::generate_spec(settings, &run).with_context(no_spec)?;
    gpus::resolve_all(settings, kind)
        .with_context(|| format!("{generator:?} wrote a spec that does not work"))?;
    Ok(Some(format!("{generator:?} wrote {path:?}")))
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
