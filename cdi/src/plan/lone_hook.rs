//! One NVIDIA hook by itself, for a container that another shim or another engine creates.

use std::path::Path;

use hooks::input::PassInput;
use serde_json::json;

use super::files::BundleFile;
use super::fold::{DriverMounts, libraries, read_only_sources, writable_sources};
use crate::Error;
use crate::nvidia::hook::{Action, Command, HOOK_PROGRAM};
use crate::oci::{OciConfig, bundle, items, text};

/// The pass's input for these arguments of `nvidia-cdi-hook`. It writes the file that the pass
/// needs in the bundle.
pub fn lone_hook(arguments: &[String], bundle: &Path) -> Result<PassInput, Error> {
    let config = OciConfig::load(&bundle.join(bundle::CONFIG))?;
    let mounts = items(&config.json()["mounts"]);
    let mut input = PassInput {
        bundle: bundle.into(),
        root: bundle.join(text(&config.json()["root"]["path"])),
        read_only: read_only_sources(mounts),
        writable: writable_sources(mounts),
        ..PassInput::default()
    };
    let hook =
        json!({"path": HOOK_PROGRAM, "args": ([&[HOOK_PROGRAM.into()], arguments].concat())});
    match Command::of(&hook).map_or(Ok(None), |command| command.action())? {
        Some(Action::Step(step)) => input.steps.push(step),
        Some(Action::FreezeDeviceNodes) => {
            if let Some(file) = BundleFile::frozen_params(&config, bundle)? {
                file.write()?;
                input.params = Some(file.path);
            }
        }
        // The toolkit's program passes over a hook that it does not know, too.
        None => {}
    }
    input.libraries = libraries(mounts, &input.steps, &DriverMounts::default());
    Ok(input)
}
