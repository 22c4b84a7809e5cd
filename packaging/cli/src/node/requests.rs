//! What the running containers ask for, judged by the shim's own code.

use cdi::{Decision, Settings};

use super::containers::{Container, uses_our_shim};

/// The running containers that would get less than they ask for if they started now.
pub fn restricted<'a>(
    containers: &'a [Container],
    settings: &Settings,
) -> impl Iterator<Item = (&'a Container, Decision)> {
    requesting(containers, settings).filter(|(container, decision)| match decision {
        Decision::Withheld(_) => !is_config_manager(container),
        decision => decision.restricts(),
    })
}

/// This helper of NVIDIA's device plugin inherits `all` from the plugin's image, and uses no GPU.
fn is_config_manager(container: &Container) -> bool {
    container.config.json()["process"]["args"][0] == "config-manager"
}

/// The running pods' containers that ask for a device, and that our shim does not see.
pub fn on_other_shims<'a>(
    containers: &'a [Container],
    settings: &Settings,
) -> impl Iterator<Item = &'a Container> {
    let is_theirs =
        |it: &&Container| it.is_in_pod() && !it.bundle.as_deref().is_some_and(uses_our_shim);
    requesting(containers.iter().filter(is_theirs), settings).map(|(container, _)| container)
}

fn requesting<'a>(
    containers: impl IntoIterator<Item = &'a Container>,
    settings: &Settings,
) -> impl Iterator<Item = (&'a Container, Decision)> {
    let running = containers.into_iter().filter(|it| it.bundle.is_some());
    let judged = running.filter_map(|it| Some((it, cdi::verdict(&it.config, settings).ok()??)));
    judged.filter(|(_, decision)| !matches!(decision, Decision::NoGpu(_)))
}
