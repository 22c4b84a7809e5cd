//! Has the toolkit's `nvidia-ctk` write the spec, where discovery is not to or cannot.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::discover::access::{Access, complaint};
use super::discover::options::{Options, program_folders, under};
use super::names::is_index;
use crate::spec::{NVIDIA_GPU_KIND, Spec};
use crate::{Settings, files};

/// Only NVIDIA's libraries can list the driver's files on these platforms.
const PLATFORMS: [(&str, &str); 2] = [("/dev/dxg", "WSL2"), ("/etc/nv_tegra_release", "Tegra")];

/// The `nvidia-ctk` that the settings name, or else the node's own.
pub(super) fn find(settings: &Settings) -> Option<PathBuf> {
    if let Some(name) = &settings.nvidia_ctk {
        return files::find_program(name);
    }
    let mut paths =
        program_folders().map(|it| under(&settings.machine_root, &it.join("nvidia-ctk")));
    paths.find_map(|path| files::find_program(path.to_str()?))
}

/// The name of the node's platform, if it is one that needs `nvidia-ctk`.
pub(super) fn platform(options: &Options) -> Option<&str> {
    let mut marked = PLATFORMS
        .iter()
        .filter(|(path, _)| options.on_machine(path).exists());
    let mode = options
        .list("MODE")
        .find(|mode| matches!(*mode, "wsl" | "csv"));
    marked.next().map(|(_, name)| *name).or(mode)
}

/// The spec has both index and UUID names.
pub(super) fn generate(program: &Path, options: &Options, access: &Access) -> Result<Spec, String> {
    let run = |strategies: &[&str]| {
        run(program, strategies, options, access)
            .map_err(|cause| format!("{}: {cause}", program.display()))
    };
    let mut spec = run(&["index", "uuid"])?;
    // Before toolkit 1.15 the flag takes one value, and the last wins.
    let has_name = |form: fn(&str) -> bool| spec.devices.iter().any(|it| form(&it.name));
    if has_name(crate::is_uuid) && !has_name(is_index) {
        for device in run(&["index"])?.devices {
            if spec.devices.iter().all(|known| known.name != device.name) {
                spec.devices.push(device);
            }
        }
        spec.cdi_version = spec.needed_version().0.into();
    }
    Ok(spec)
}

fn run(
    program: &Path,
    strategies: &[&str],
    options: &Options,
    access: &Access,
) -> Result<Spec, String> {
    let scratch = tempfile::tempdir().map_err(|error| error.to_string())?;
    let output = scratch.path().join("nvidia.yaml");
    let mut command = Command::new(program);
    command.args(["cdi", "generate", "--output"]).arg(&output);
    // The spec's kind is not the refresh service's to choose here.
    let names_kind = |name: &str| name.ends_with("_VENDOR") || name.ends_with("_CLASS");
    command.envs(
        options
            .variables
            .iter()
            .filter(|(name, _)| !names_kind(name)),
    );
    for strategy in strategies {
        command.args(["--device-name-strategy", strategy]);
    }
    if let Some(root) = &options.driver_root {
        command.arg("--driver-root").arg(root);
    }
    for feature in &options.features {
        command.args(["--feature-flag", feature]);
    }
    let finished = access.output(command).map_err(|error| error.to_string())?;
    if !finished.status.success() {
        return Err(complaint(&finished));
    }
    let bytes = files::read(&output).map_err(|error| format!("it wrote no spec: {error}"))?;
    match Spec::parse(&files::text(&bytes)) {
        Ok(spec) if spec.kind == NVIDIA_GPU_KIND => Ok(spec),
        Ok(spec) => Err(format!("it wrote a spec of kind {}", spec.kind)),
        Err(cause) => Err(format!("it wrote a bad spec: {cause}")),
    }
}
