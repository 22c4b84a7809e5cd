//! Tells from `stat` alone whether the driver may have changed. Even reading a GPU's file in procfs
//! would wake that GPU and wait for the driver's lock.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::files;
use crate::nvidia::discover::SMI;
use crate::nvidia::discover::contents::SOCKETS;
use crate::nvidia::discover::driver::{Driver, ROOTS};
use crate::nvidia::discover::kernel::{PROCFS, numbered};
use crate::nvidia::discover::nodes::{CONTROL, MODESET, UVM};
use crate::nvidia::discover::options::{ENVIRONMENT_FILE, Options, under};

/// The paths on which a spec depends.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Watched {
    /// Device nodes and sockets. A new one in the place of the old needs no new spec.
    endpoints: Vec<PathBuf>,
    files: Vec<PathBuf>,
    /// These also change for no reason that matters. A file in procfs gets a new time when the
    /// driver makes it again, but also when the kernel has merely dropped it from its cache.
    hints: Vec<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Signs {
    /// A change here is a change of the driver.
    pub certain: u64,
    /// A change here is a reason to look closer.
    pub suggestive: u64,
}

impl Watched {
    pub fn of(options: &Options, driver: Option<&Driver>, generator: Option<PathBuf>) -> Self {
        let mut watched = Self::default();
        let dev_root = driver.map_or(&options.machine, |it| &it.dev_root);
        let in_dev = |path: &str| under(dev_root, Path::new(path));
        let gpus = numbered(&in_dev("/dev"), "nvidia");
        // Where procfs is hidden, a new GPU shows only by its node.
        let next = (0..).find(|minor| gpus.iter().all(|(taken, _)| taken != minor));
        let endpoints = &mut watched.endpoints;
        endpoints.extend(next.map(|minor| in_dev(&format!("/dev/nvidia{minor}"))));
        endpoints.extend(gpus.into_iter().map(|(_, path)| path));
        endpoints.extend([CONTROL, MODESET, UVM[0], UVM[1]].map(in_dev));

        let files = &mut watched.files;
        files.extend(["/dev/nvidia-caps", "/dev/dri", "/dev/dri/by-path"].map(in_dev));
        files.extend([ENVIRONMENT_FILE, ROOTS[0]].map(|it| options.on_machine(it)));
        files.extend(generator);
        if let Some(driver) = driver {
            let sockets = SOCKETS.iter().copied().flatten();
            endpoints.extend(sockets.map(|it| under(&driver.tree.path, Path::new(it))));
            let program = driver.program(SMI);
            files.extend(
                driver
                    .folders
                    .iter()
                    .chain(&program)
                    .map(|it| it.on_host.clone()),
            );
        }

        let procfs = options.on_machine(PROCFS);
        let hints = &mut watched.hints;
        hints.push(options.on_machine(&options.hook_path));
        hints.extend(["/proc/devices", "/sys/module/nvidia_uvm"].map(|it| options.on_machine(it)));
        hints.extend(["version", "gpus", "capabilities"].map(|it| procfs.join(it)));
        let cards = files::entries(&procfs.join("gpus"));
        hints.extend(cards.iter().map(|it| it.join("information")));
        // A folder's link count follows the number of instances in it.
        for (_, gpu) in numbered(&procfs.join("capabilities"), "gpu") {
            hints.push(gpu.join("mig"));
            for (_, instance) in numbered(&gpu.join("mig"), "gi") {
                hints.extend(numbered(&instance, "ci").into_iter().map(|(_, path)| path));
                hints.push(instance);
            }
        }
        watched
    }

    pub fn signs(&self) -> Signs {
        let shape = |path| {
            fs::metadata(path)
                .ok()
                .map(|it| (it.mode(), it.rdev(), it.gid()))
        };
        let stamp = |path| {
            let found = fs::metadata(path).ok()?;
            Some((
                found.ino(),
                found.nlink(),
                found.len(),
                found.modified().ok(),
            ))
        };
        let shapes = Vec::from_iter(self.endpoints.iter().map(shape));
        let [files, hints] =
            [&self.files, &self.hints].map(|it| Vec::from_iter(it.iter().map(stamp)));
        Signs {
            certain: digest((shapes, files)),
            suggestive: digest(hints),
        }
    }
}

pub(super) fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
