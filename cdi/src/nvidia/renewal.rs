//! Decides whether the `nvidia.com/gpu` spec has fallen behind the driver.

use std::path::Path;

pub(crate) use super::generate::regenerate;
use super::names::is_index;
use super::{Request, mig};
use crate::Error;
use crate::settings::{Mode, Settings};
use crate::spec::name::{ALL, NONE, NVIDIA_GPU_KIND, is_uuid};
use crate::spec::{DeviceName, Specs};

/// What came of planning a request with the specs as they are.
pub(crate) enum Finding<'a> {
    /// `outdated`: something was left out that a fresh spec may have under another path.
    Served {
        outdated: bool,
    },
    /// No spec defines these.
    Unknown(&'a [DeviceName]),
    Failed(&'a Error),
}

/// Whether the toolkit, which would ask the driver, could serve what the spec cannot. `wanted` are
/// the devices on which the finding rests.
pub(crate) fn is_due(
    settings: &Settings,
    request: &Request,
    wanted: &[DeviceName],
    specs: &Specs,
    finding: Finding,
) -> bool {
    let follows_driver = request.follows_driver || settings.mode != Mode::Cdi;
    if !follows_driver || !wanted.iter().any(is_generated) {
        return false;
    }
    let stale = match finding {
        Finding::Served { outdated } => outdated || mig_layout_changed(specs),
        Finding::Unknown(names) => names.iter().any(is_generated),
        Finding::Failed(Error::Stale { spec, .. }) => {
            let mut own = specs.of_kind(NVIDIA_GPU_KIND);
            own.any(|(file, _)| file.path == *spec)
        }
        Finding::Failed(error) => matches!(error, Error::Refused(_)),
    };
    stale && settings.find_nvidia_ctk().is_some()
}

/// Whether a fresh spec could have a device of this name.
fn is_generated(device: &DeviceName) -> bool {
    let name = &*device.name;
    device.kind == NVIDIA_GPU_KIND
        && (matches!(name, ALL | NONE) || is_index(name) || is_uuid(name))
}

fn mig_layout_changed(specs: &Specs) -> bool {
    let foremost = specs.of_kind(NVIDIA_GPU_KIND).last();
    foremost.is_some_and(|(_, spec)| mig::layout_changed(spec, Path::new(mig::CAPABILITIES)))
}
