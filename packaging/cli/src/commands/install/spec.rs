//! Drafts the CDI spec that a node with a real driver lacks. The journal writes it.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use cdi::{NVIDIA_GPU_KIND, Settings, Specs};
use tempfile::TempDir;

use crate::config::edit::Edit;
use crate::config::tree::Overlay;
use crate::node::gpus;
use crate::output::progress;
use crate::program;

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
pub fn draft(settings: &Settings) -> Result<Draft> {
    let kind = &settings.default_kind;
    if !gpus::has_driver() || kind != NVIDIA_GPU_KIND {
        return Ok(Draft::default());
    }
    let generator = settings.find_nvidia_ctk();
    let flaw = match gpus::resolve_all(settings, kind) {
        Err(error) => error.to_string(),
        Ok(()) => match gpus::missing_names(&Specs::load(&settings.spec_dirs)) {
            None => return Ok(Draft::default()),
            Some(flaw) if generator.is_none() => {
                return Ok(Draft {
                    edit: None,
                    notes: vec![flaw],
                });
            }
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
    progress(format_args!("having {generator:?} draft a CDI spec"));
    let edit = generate(settings).with_context(no_spec)?;
    let notes = vec![format!("{:?} comes from {generator:?}", edit.path)];
    let draft = Draft {
        edit: Some(edit),
        notes,
    };
    gpus::resolve_all(&draft.preview(settings)?.settings, kind)
        .with_context(|| format!("{generator:?} wrote a spec that does not work"))?;
    Ok(draft)
}

/// Runs the generator on a copy of the folder that it writes to.
fn generate(settings: &Settings) -> Result<Edit> {
    let mut settings = settings.clone();
    let folder = settings.spec_dirs.pop().context("spec-dirs is empty")?;
    let copy = tempfile::tempdir()?;
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        if entry.path().is_file() {
            fs::copy(entry.path(), copy.path().join(entry.file_name()))?;
        }
    }
    settings.spec_dirs.push(copy.path().into());
    let run = |mut command, limit| program::output(&mut command, limit);
    let written = cdi::generate_spec(&settings, &run)?;
    let path = folder.join(written.strip_prefix(copy.path())?);
    Edit::to(&path, Some(fs::read_to_string(written)?), &Overlay::new())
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
