//! The files that the pass needs in the bundle. Planning only reads the host to describe them.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use hooks::input::PARAMS_PATH;
use nix::sys::statvfs::{FsFlags, statvfs};
use rustix::fs::{XattrFlags, setxattr};
use rustix::io::Errno;

use crate::Error;
use crate::oci::OciConfig;

const PARAMS_COPY: &str = "nvidia-params";
const PROGRAM_COPY: &str = "hook-program";

#[derive(Debug, Clone, PartialEq)]
pub(super) struct BundleFile {
    pub path: PathBuf,
    content: Content,
    mode: u32,
    /// The SELinux label of a file that the container itself reads.
    label: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
enum Content {
    Text(String),
    CopyOf(PathBuf),
}

impl BundleFile {
    /// A copy of the driver's parameters, changed so that NVIDIA's libraries create no device
    /// nodes. `None` if they would create none anyway.
    pub fn frozen_params(config: &OciConfig, bundle: &Path) -> Result<Option<Self>, Error> {
        let params = match fs::read_to_string(PARAMS_PATH) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.map_err(|error| Error::file("read", Path::new(PARAMS_PATH), error))?,
        };
        let modifies = |line: &str| line == "ModifyDeviceFiles: 1";
        let frozen = |line| {
            if modifies(line) {
                "ModifyDeviceFiles: 0"
            } else {
                line
            }
        };
        let label = config.json()["linux"]["mountLabel"].as_str();
        Ok(params.lines().any(modifies).then(|| Self {
            path: bundle.join(PARAMS_COPY),
            content: Content::Text(
                params
                    .lines()
                    .flat_map(|line| [frozen(line), "\n"])
                    .collect(),
            ),
            mode: 0o444,
            label: label.filter(|label| !label.is_empty()).map(String::from),
        }))
    }

    /// A user namespace's root cannot create this file in the bundle, so it is made beforehand.
    /// The bundle's own mode keeps everyone else away from it.
    pub fn open_warnings(bundle: &Path) -> Self {
        Self {
            path: bundle.join(hooks::WARNINGS_FILE),
            content: Content::Text(String::new()),
            mode: 0o622,
            label: None,
        }
    }

    /// A copy of `program`, if a user namespace's root, who is nobody on the host, cannot execute
    /// it where it is. `program` has no links in it.
    pub fn reachable_copy(program: &Path, bundle: &Path) -> Result<Option<Self>, Error> {
        let is_closed = |path: &&Path| fs::metadata(path).is_ok_and(|it| it.mode() & 0o001 == 0);
        let Some(closed) = program.ancestors().find(is_closed) else {
            return Ok(None);
        };
        if statvfs(bundle).is_ok_and(|volume| volume.flags().contains(FsFlags::ST_NOEXEC)) {
            let (program, closed) = (program.to_owned(), closed.to_owned());
            return Err(Error::ProgramOutOfReach { program, closed });
        }
        Ok(Some(Self {
            path: bundle.join(PROGRAM_COPY),
            content: Content::CopyOf(program.to_owned()),
            mode: 0o555,
            label: None,
        }))
    }

    pub fn write(&self) -> Result<(), Error> {
        let write = || -> io::Result<()> {
            match &self.content {
                Content::Text(text) => fs::write(&self.path, text)?,
                Content::CopyOf(source) => drop(fs::copy(source, &self.path)?),
            }
            if let Some(label) = &self.label {
                match setxattr(
                    &self.path,
                    "security.selinux",
                    label.as_bytes(),
                    XattrFlags::empty(),
                ) {
                    // The file system has no labels, or one for all its files.
                    Err(Errno::NOTSUP) => {}
                    labelled => labelled?,
                }
            }
            fs::set_permissions(&self.path, Permissions::from_mode(self.mode))
        };
        write().map_err(|error| Error::file("write", &self.path, error))
    }
}
