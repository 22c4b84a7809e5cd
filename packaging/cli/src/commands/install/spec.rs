//! Gives a node with a real driver the CDI spec that it lacks.

use anyhow::{Context, Result};
use cdi::{NVIDIA_GPU_KIND, Settings, Specs};

use crate::node::gpus;
use crate::output::progress;
use crate::program;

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
