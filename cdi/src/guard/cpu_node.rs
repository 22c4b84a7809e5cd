//! CUDA images also run on nodes that have no GPU, where runc would ignore their request.

use crate::nvidia::names::is_nvidia;
use crate::nvidia::{Request, expects_driver};
use crate::settings::Settings;
use crate::spec::name::{ALL, NONE};
use crate::spec::{SpecFile, Specs};

/// Says why, if the request names no GPU in particular and this node will never have one.
pub(super) fn nothing_to_give(request: &Request, settings: &Settings) -> Option<String> {
    let mut names = request.devices.iter();
    let is_vague = names.all(|it| is_nvidia(&it.kind) && matches!(&*it.name, ALL | NONE));
    if !is_vague || expects_driver(&settings.machine_root) {
        return None;
    }
    let kinds = Vec::from_iter(request.devices.iter().map(|it| &*it.kind));
    // A broken spec of the kind is a fault to report, and no sign of a node without GPUs.
    let may_serve = |file: &SpecFile| match &file.spec {
        Ok(spec) => kinds.contains(&&*spec.kind),
        Err(_) => true,
    };
    let specs = Specs::load_kinds(&settings.spec_dirs, &kinds);
    (!specs.files().iter().any(may_serve)).then(|| {
        format!(
            "the request in {} is ignored: this node has no NVIDIA driver, no NVIDIA GPU and no \
             CDI spec for one",
            request.source
        )
    })
}
