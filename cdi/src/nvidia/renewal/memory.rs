//! What renewal remembers between creates. It lies under `/run`, so a boot forgets it, and a file
//! that cannot be read or written only costs a check or a discovery.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{io, thread};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::signs::{Signs, Watched, digest};
use crate::nvidia::discover::Discovered;
use crate::nvidia::discover::access::Access;
use crate::spec::{NVIDIA_GPU_KIND, Spec, Specs};
use crate::{Error, Settings, files};

const FOLDER: &str = "run/cdi-shim/discovery";

/// The finding that the spec files need no change.
#[derive(Serialize, Deserialize)]
pub(super) struct Approval {
    /// From [`Approval::subject`].
    pub subject: u64,
    /// The files that are true. Any others are stale, and hidden by these.
    pub files: Vec<PathBuf>,
    pub watched: Watched,
    pub signs: Signs,
    pub warnings: Vec<String>,
}

/// The last run of the generator.
#[derive(Serialize, Deserialize)]
pub(super) struct Generation {
    /// A digest of the driver's state.
    pub facts: u64,
    pub signs: Signs,
    pub time: SystemTime,
    pub outcome: Result<Discovered, String>,
    /// From [`Generation::mark`], for each spec of ours that may be in a folder.
    pub marks: Vec<u64>,
}

pub(super) trait Stored: Serialize + DeserializeOwned {
    const NAME: &str;

    fn load(settings: &Settings) -> Option<Self> {
        let bytes = files::read(&folder(settings).join(Self::NAME)).ok()?;
        serde_json::from_slice(&bytes).ok()
    }

    fn save(&self, settings: &Settings) -> Result<(), Error> {
        let folder = folder(settings);
        fs::create_dir_all(&folder).map_err(|error| Error::file("create", &folder, error))?;
        files::write_json(&folder.join(Self::NAME), self)
    }
}

impl Stored for Approval {
    const NAME: &str = "approval-1.json";
}

impl Stored for Generation {
    const NAME: &str = "generation-1.json";
}

impl Approval {
    /// A digest of the settings and the files that an approval is about.
    pub fn subject(settings: &Settings, specs: &Specs) -> u64 {
        let files = specs
            .of_kind(NVIDIA_GPU_KIND)
            .map(|(it, _)| (&it.path, it.modified));
        let generator = (&settings.nvidia_ctk, &settings.generator_features);
        digest((
            Vec::from_iter(files),
            generator,
            &settings.driver_root,
            &settings.spec_dirs,
        ))
    }
}

impl Generation {
    /// Any edit changes the mark, and so makes the file somebody else's.
    pub fn mark(spec: &Spec) -> u64 {
        digest(serde_json::to_vec(spec).unwrap_or_default())
    }
}

fn folder(settings: &Settings) -> PathBuf {
    settings.machine_root.join(FOLDER)
}

/// Of many creates that find the spec stale at once, only one runs the generator.
pub(super) fn lock(settings: &Settings, access: &Access) -> Result<File, Error> {
    let folder = folder(settings);
    lock_folder(&folder, access).map_err(|error| Error::file("lock", &folder, error))
}

/// Locks the folder itself, which leaves no file behind. The lock ends with the process.
fn lock_folder(folder: &Path, access: &Access) -> io::Result<File> {
    fs::create_dir_all(folder)?;
    let file = File::open(folder)?;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) => {}
        }
        let busy = |cause| io::Error::other(format!("another discovery has not ended: {cause}"));
        thread::sleep(
            access
                .time_left()
                .map_err(busy)?
                .min(Duration::from_millis(10)),
        );
    }
}
