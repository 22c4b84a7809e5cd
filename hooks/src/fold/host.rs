//! What folding needs from the host.

use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::sys::statvfs::{FsFlags, statvfs};

use crate::Error;
use crate::input::PARAMS_PATH;

const PARAMS_COPY: &str = "nvidia-params";
const PROGRAM_COPY: &str = "hook-program";

pub fn is_executable(program: &str) -> bool {
    fs::metadata(program).is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0)
}

/// Leaves a copy of the driver's parameters in the bundle, changed so that NVIDIA's libraries
/// create no device nodes. Returns nothing if they would create none anyway.
pub fn frozen_params(bundle: &Path) -> Result<Option<PathBuf>, Error> {
    let params = match fs::read_to_string(PARAMS_PATH) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.map_err(Error::io("read", Path::new(PARAMS_PATH)))?,
    };
    let modifies = |line: &str| line == "ModifyDeviceFiles: 1";
    if !params.lines().any(modifies) {
        return Ok(None);
    }
    let lines = params.lines().map(|line| {
        if modifies(line) {
            "ModifyDeviceFiles: 0"
        } else {
            line
        }
    });
    let copy = bundle.join(PARAMS_COPY);
    fs::write(
        &copy,
        lines.flat_map(|line| [line, "\n"]).collect::<String>(),
    )
    .and_then(|()| fs::set_permissions(&copy, Permissions::from_mode(0o444)))
    .map_err(Error::io("write", &copy))?;
    Ok(Some(copy))
}

/// A path by which a user namespace's root, who is nobody on the host, can execute `program`.
pub fn program_for_user_namespace(program: &Path, bundle: &Path) -> Result<PathBuf, Error> {
    let program = program.canonicalize().map_err(Error::io("find", program))?;
    let is_closed = |path: &&Path| fs::metadata(path).is_ok_and(|found| found.mode() & 0o001 == 0);
    let Some(closed) = program.ancestors().find(is_closed).map(Path::to_owned) else {
        return Ok(program);
    };
    if statvfs(bundle).is_ok_and(|volume| volume.flags().contains(FsFlags::ST_NOEXEC)) {
        return Err(Error::ProgramOutOfReach { program, closed });
    }
    let copy = bundle.join(PROGRAM_COPY);
    fs::copy(&program, &copy)
        .and_then(|_| fs::set_permissions(&copy, Permissions::from_mode(0o555)))
        .map_err(Error::io("copy the shim to", &copy))?;
    Ok(copy)
}
