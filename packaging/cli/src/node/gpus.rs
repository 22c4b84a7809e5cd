//! Facts about the node's driver and specs.

use std::path::Path;

use cdi::{NVIDIA_GPU_KIND, Settings, Specs};
use serde_json::json;

/// Whether a real driver is loaded. Mokka keeps its nodes elsewhere.
pub fn has_driver() -> bool {
    ["/dev/nvidiactl", "/proc/driver/nvidia/version"]
        .map(Path::new)
        .iter()
        .any(|it| it.exists())
}

/// Whether the shim could give every device of the kind to a container that the guard leaves alone.
pub fn resolve_all(settings: &Settings, kind: &str) -> Result<(), cdi::Error> {
    let settings = Settings {
        accept_env_when_unprivileged: true,
        allowed_kinds: None,
        ..settings.clone()
    };
    let config = json!({"process": {"env": [format!("NVIDIA_VISIBLE_DEVICES={kind}=all")]}});
    cdi::plan(&config.into(), &settings).map(drop)
}

/// Says which of the device plugin's two ways to name a GPU the spec lacks.
pub fn missing_names(specs: &Specs) -> Option<String> {
    let names = specs.names(NVIDIA_GPU_KIND);
    let has = |form: fn(&str) -> bool| names.iter().any(|it| form(&it.name));
    let missing = match (has(cdi::is_index), has(cdi::is_uuid)) {
        (true, true) => return None,
        (_, false) => "UUID",
        (false, true) => "index",
    };
    Some(format!(
        "the {NVIDIA_GPU_KIND} spec names no GPU by {missing}, so such requests fail"
    ))
}
