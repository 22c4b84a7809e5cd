//! What the running containers ask for, judged by the shim's own code.

use cdi::{Decision, Settings};

use super::containers::{Container, uses_our_shim};

/// The running containers that would get less than they ask for if they started now.
pub fn restricted<'a>(
    containers: &'a [Container],
    settings: &Settings,
) -> impl Iterator<Item = (&'a Container, Decision)> {
    requesting(containers, settings).filter(|(_, decision)| decision.restricts())
}

/// The running pods' containers that ask for a device, and that our shim does not see.
pub fn on_other_shims<'a>(
    containers: &'a [Container],
    settings: &Settings,
) -> impl Iterator<Item = &'a Container> {
    let containers = requesting(containers, settings).map(|(container, _)| container);
    containers.filter(|it| it.is_in_pod() && !it.bundle.as_deref().is_some_and(uses_our_shim))
}

fn requesting<'a>(
    containers: &'a [Container],
    settings: &Settings,
) -> impl Iterator<Item = (&'a Container, Decision)> {
    let running = containers.iter().filter(|it| it.bundle.is_some());
    running.filter_map(|it| Some((it, cdi::verdict(&it.config, settings).ok()??)))
}
