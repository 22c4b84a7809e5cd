//! What could be a request, when the settings that would tell cannot be read.

use std::cell::LazyCell;

use super::names::is_nvidia;
use super::request::{Markers, from_env, is_qualified};
use crate::oci::{OciConfig, strings, text};
use crate::settings::Settings;
use crate::spec::name::split_list;
use crate::spec::{DeviceName, Specs};

/// Whether some settings would find a request in this container.
pub(crate) fn might_ask(config: &OciConfig, settings: &Settings) -> bool {
    let mut markers = Markers::default();
    for mount in config.mounts() {
        markers.add(mount.source(), mount.destination());
    }
    // `swarm-resource` can name any variable. Docker's have this prefix, and hold UUIDs.
    let is_swarms = |(name, value): (&str, &str)| {
        name.starts_with("DOCKER_RESOURCE_") || split_list(value).next().is_some_and(is_full_uuid)
    };
    let mut variables =
        strings(&config.json()["process"]["env"]).filter_map(|it| it.split_once('='));
    // A label selector has the form of a device's name too, so the kind must be one that we know.
    let specs = LazyCell::new(|| Specs::load(&settings.spec_dirs));
    let names_device = |item: &str| {
        let kind = DeviceName::parse(item, "").kind;
        is_qualified(item) && (is_nvidia(&kind) || specs.has_kind(&kind))
    };
    let annotations = config.json()["annotations"]
        .as_object()
        .into_iter()
        .flatten();
    let mut items = annotations.flat_map(|(_, list)| split_list(text(list)).next());
    !config.cri().is_sandbox()
        && (!markers.devices.is_empty()
            || !from_env(|name| config.env(name), settings).1.is_empty()
            || variables.any(is_swarms)
            || items.any(names_device))
}

fn is_full_uuid(text: &str) -> bool {
    crate::spec::is_uuid(text) && text.matches('-').count() >= 5
}
