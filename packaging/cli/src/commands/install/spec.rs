//! Drafts the CDI spec that a node with a real driver lacks. The journal writes it.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use cdi::{Access, Mode, NVIDIA_GPU_KIND, Renewal, Settings, Specs};
use tempfile::TempDir;

use crate::config::edit::Edit;
use crate::config::tree::Overlay;
use crate::node::gpus;

#[derive(Default)]
pub struct Draft {
    /// `None` if the node's specs stay as they are.
    pub edit: Option<Edit>,
    pub notes: Vec<String>,
}

/// Settings under which a draft counts as written.
pub struct Preview {
    pub settings: Settings,
    _folder: Option<TempDir>,
}

/// NVIDIA's runtime asks the driver, so a real node can work today with no spec at all.
pub fn draft(settings: &Settings, dry_run: bool) -> Result<Draft> {
    let kind = &settings.default_kind;
    if !cdi::has_driver(&settings.machine_root) || kind != NVIDIA_GPU_KIND {
        return Ok(Draft::default());
    }
    let access = match dry_run {
        true => Access::read_only(&gpus::ask),
        false => Access::full(&gpus::ask),
    };
    let renewal = Renewal::for_all(settings, &access);
    let mut draft = Draft::default();
    if let Some(write) = renewal.write() {
        draft.edit = Some(Edit::to(
            &write.path,
            Some(write.text.clone()),
            &Overlay::new(),
        )?);
        draft.notes.push(format!(
            "{:?} is generated, since {}",
            write.path, write.reason
        ));
    }
    let mut preview = draft.preview(settings)?;
    if draft.edit.is_some() || renewal.failure().is_some() {
        // The generator has had its turn.
        preview.settings.mode = Mode::Cdi;
    }
    let served = gpus::resolve_all(&preview.settings, kind).map_err(|it| renewal.explain(it));
    (renewal.veto().map_or(served, Err))
        .context("this node has an NVIDIA driver but no usable CDI spec")?;
    let specs = Specs::load(&preview.settings.spec_dirs);
    draft
        .notes
        .extend(renewal.warnings().chain(renewal.unusable()));
    draft.notes.extend(gpus::missing_names(&specs, settings));
    Ok(draft)
}

impl Draft {
    pub fn preview(&self, settings: &Settings) -> Result<Preview> {
        let mut settings = settings.clone();
        let Some(Edit {
            path,
            after: Some(text),
            ..
        }) = &self.edit
        else {
            return Ok(Preview {
                settings,
                _folder: None,
            });
        };
        let folder = tempfile::tempdir()?;
        let name = Path::new(path.file_name().unwrap_or_default());
        fs::write(folder.path().join(name), text)?;
        settings.spec_dirs.push(folder.path().into());
        Ok(Preview {
            settings,
            _folder: Some(folder),
        })
    }
}
