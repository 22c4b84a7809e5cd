//! Chooses who builds the `nvidia.com/gpu` spec: discovery, or the toolkit's `nvidia-ctk`.

use std::path::Path;

use super::discover::access::Access;
use super::discover::options::Options;
use super::discover::{Discovered, Failure, discover};
use super::toolkit;
use crate::{Error, Settings};

/// Builds the spec for the driver as it is now, and writes it nowhere.
pub fn generate(settings: &Settings, access: &Access) -> Result<Discovered, Error> {
    let options = Options::of(settings)?;
    let by_toolkit = |program: &Path| {
        toolkit::generate(program, &options, access).map(|spec| Discovered {
            spec,
            ..Discovered::default()
        })
    };
    let outcome = match (toolkit::find(settings), toolkit::platform(&options)) {
        (Some(program), Some(_)) => by_toolkit(&program),
        (Some(program), None) if settings.nvidia_ctk.is_some() => by_toolkit(&program),
        (None, Some(platform)) => Err(format!(
            "on {platform} only nvidia-ctk can list the driver's files; install \
             nvidia-container-toolkit-base"
        )),
        (program, None) => match (discover(&options, access), program) {
            (Ok(found), Some(program)) if found.lacks_smi => {
                Ok(by_toolkit(&program).unwrap_or(found))
            }
            (Ok(found), _) => Ok(found),
            // The toolkit may know a layout that discovery does not.
            (Err(Failure::Unrecognised(cause)), Some(program)) => {
                by_toolkit(&program).map_err(|second| format!("{cause}; and {second}"))
            }
            (Err(Failure::Unrecognised(cause) | Failure::Broken(cause)), _) => Err(cause),
        },
    };
    outcome.map_err(Error::Generate)
}
