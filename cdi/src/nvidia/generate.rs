//! Has the node's `nvidia-ctk` write the `nvidia.com/gpu` spec.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::{Duration, Instant, SystemTime};
use std::{io, thread};

use super::names::is_index;
use crate::error::quoted;
use crate::settings::Settings;
use crate::spec::{NVIDIA_GPU_KIND, Spec, Specs};
use crate::{Error, files};

/// Runs a program with its output captured, and kills it when the time is up.
pub type Run<'a> = &'a dyn Fn(Command, Duration) -> io::Result<Output>;

/// For the lock and the runs together. The kubelet gives a container's start two minutes.
const TIME_LIMIT: Duration = Duration::from_secs(45);

/// Writes the spec, with both index and UUID names, into the spec folder of the highest priority,
/// and returns its path. The old file stays unless the new one is valid.
pub fn generate_spec(settings: &Settings, run: Run) -> Result<PathBuf, Error> {
    regenerate(settings, &Specs::load(&settings.spec_dirs), run, &|| false)
}

/// As [`generate_spec`], unless the file has changed since `seen` was loaded. Of many containers
/// that find a stale spec at once, only one runs `nvidia-ctk`.
pub(crate) fn regenerate(
    settings: &Settings,
    seen: &Specs,
    run: Run,
    cancelled: &dyn Fn() -> bool,
) -> Result<PathBuf, Error> {
    let program = settings.find_nvidia_ctk().ok_or_else(|| {
        let name = quoted(&settings.nvidia_ctk);
        Error::Generate(format!("found no program {name}; install the toolkit"))
    })?;
    let folder = settings.spec_dirs.last();
    let folder = folder.ok_or_else(|| Error::Generate("spec-dirs is empty".into()))?;
    let deadline = Instant::now() + TIME_LIMIT;
    let _lock =
        lock(folder, deadline, cancelled).map_err(|error| Error::file("lock", folder, error))?;

    let now = Specs::load(&settings.spec_dirs);
    let path = target(&now, folder);
    if written_at(&now, &path).is_some_and(|time| Some(time) != written_at(seen, &path)) {
        return Ok(path);
    }
    // Readers of specs skip subfolders.
    let scratch = tempfile::tempdir_in(folder);
    let scratch = scratch.map_err(|error| Error::file("write in", folder, error))?;
    let output = scratch.path().join(path.file_name().unwrap_or_default());
    let generate = |strategies: &[&str]| {
        let command = command(&program, settings, &output, strategies);
        let finished = run(command, deadline.saturating_duration_since(Instant::now()));
        outcome(finished, &output)
            .map_err(|cause| Error::Generate(format!("{}: {cause}", program.display())))
    };
    let (mut bytes, mut spec) = generate(&["index", "uuid"])?;
    // Before toolkit 1.15 the flag takes one value, and the last wins.
    if !spec.devices.iter().any(|it| is_index(&it.name)) {
        merge(&mut spec, generate(&["index"])?.1);
        // JSON is YAML too, so it suits either file name.
        bytes = serde_json::to_vec_pretty(&spec).map_err(|it| Error::file("write", &path, it))?;
    }
    files::write_atomically(&path, &bytes).map_err(|error| Error::file("write", &path, error))?;
    Ok(path)
}

/// Locks the folder itself, which leaves no file behind. The lock ends with the process.
fn lock(folder: &Path, deadline: Instant, cancelled: &dyn Fn() -> bool) -> io::Result<File> {
    fs::create_dir_all(folder)?;
    let file = File::open(folder)?;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline && !cancelled() => {
                thread::sleep(Duration::from_millis(20));
            }
            Err(TryLockError::WouldBlock) => {
                return Err(io::Error::other("another run of nvidia-ctk has not ended"));
            }
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
}

/// The folder's own spec of the kind, since a second would conflict with it. Otherwise the name
/// that `nvidia-cdi-refresh` uses, if no spec of another kind has taken it.
fn target(specs: &Specs, folder: &Path) -> PathBuf {
    let mut existing = specs.of_kind(NVIDIA_GPU_KIND).map(|(file, _)| &file.path);
    if let Some(path) = existing.find(|path| path.parent() == Some(folder)) {
        return path.clone();
    }
    let usual = folder.join("nvidia.yaml");
    match written_at(specs, &usual) {
        Some(_) => folder.join("nvidia-gpu.yaml"),
        None => usual,
    }
}

/// When the valid spec at `path` was written.
fn written_at(specs: &Specs, path: &Path) -> Option<SystemTime> {
    let file = specs.files().iter().find(|file| file.path == path)?;
    file.modified.filter(|_| file.spec.is_ok())
}

fn command(program: &Path, settings: &Settings, output: &Path, strategies: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.current_dir("/");
    command.args(["cdi", "generate", "--output"]).arg(output);
    for strategy in strategies {
        command.args(["--device-name-strategy", strategy]);
    }
    if let Some(root) = &settings.driver_root {
        command.arg("--driver-root").arg(root);
    }
    for feature in &settings.generator_features {
        command.args(["--feature-flag", feature]);
    }
    command
}

fn outcome(finished: io::Result<Output>, output: &Path) -> Result<(Vec<u8>, Spec), String> {
    let finished = finished.map_err(|error| error.to_string())?;
    if !finished.status.success() {
        let log = String::from_utf8_lossy(&finished.stderr);
        let last_line = log.trim().lines().last().unwrap_or_default();
        return Err(format!("{}: {last_line:.400}", finished.status));
    }
    let bytes = files::read(output).map_err(|error| format!("it wrote no spec: {error}"))?;
    match Spec::parse(&files::text(&bytes)) {
        Ok(spec) if spec.kind == NVIDIA_GPU_KIND => Ok((bytes, spec)),
        Ok(spec) => Err(format!("it wrote a spec of kind {}", spec.kind)),
        Err(cause) => Err(format!("it wrote a bad spec: {cause}")),
    }
}

fn merge(spec: &mut Spec, other: Spec) {
    for device in other.devices {
        if spec.devices.iter().all(|known| known.name != device.name) {
            spec.devices.push(device);
        }
    }
    spec.cdi_version = spec.needed_version().0.into();
}
