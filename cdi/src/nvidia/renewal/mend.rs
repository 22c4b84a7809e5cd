//! Corrects somebody else's spec for one create. Its file stays as it is, and its edits stay in force.

use super::flaws::{Gaps, is_gone, minors, socket_name};
use crate::nvidia::discover::nodes::{CAPABILITY_PREFIX, CONTROL};
use crate::nvidia::names::{is_generated, is_index};
use crate::spec::name::ALL;
use crate::spec::{ContainerEdits, Device, Spec, is_uuid};

/// What the device plugin calls the GPU of a Tegra board.
pub(super) const TEGRA: &str = "tegra";

pub(super) fn drop_stopped_sockets(spec: &mut Spec) {
    let mounts = &mut spec.container_edits.mounts;
    mounts.retain(|it| socket_name(&it.host_path).is_none() || !is_gone(it));
}

/// Keeps each device that still has the right GPU behind it, and takes the others from `fresh`.
pub(super) fn correct_devices(spec: &mut Spec, fresh: &Spec) {
    let is_right = |old: &Device, new: &Device| {
        let numbers = |prefix| [old, new].map(|it| minors(&it.container_edits, prefix));
        let [gpus, slices] = ["/dev/nvidia", CAPABILITY_PREFIX].map(numbers);
        let drm = ["/dev/dri/card", "/dev/dri/renderD"].map(numbers);
        gpus[0] == gpus[1]
            && slices[0] == slices[1]
            && drm.iter().all(|[old, new]| old.is_subset(new))
    };
    for old in std::mem::take(&mut spec.devices) {
        match device(fresh, &old.name) {
            Some(new) if !is_right(&old, new) => add_device(spec, new, fresh),
            None if is_generated(&old.name) => {}
            _ => spec.devices.push(old),
        }
    }
}

pub(super) fn fill_gaps(spec: &mut Spec, gaps: &Gaps, fresh: &Spec) {
    let common = &fresh.container_edits;
    let mut added = ContainerEdits::default();
    let nodes = common
        .device_nodes
        .iter()
        .filter(|it| gaps.common.contains(&it.path));
    added.device_nodes.extend(nodes.cloned());
    let mounts = common
        .mounts
        .iter()
        .filter(|it| gaps.common.contains(&it.container_path));
    added.mounts.extend(mounts.cloned());
    let lacks_driver = gaps.common.iter().any(|it| it == CONTROL);
    spec.container_edits
        .absorb(if lacks_driver { common } else { &added });
    for new in fresh.devices.iter().filter(|it| it.name != ALL) {
        let nodes = &new.container_edits.device_nodes;
        if nodes.iter().any(|it| gaps.gpus.contains(&it.path)) {
            add_device(spec, new, fresh);
            let all = spec.devices.iter_mut().filter(|it| it.name == ALL);
            all.for_each(|all| all.container_edits.absorb(&new.container_edits));
        }
    }
}

pub(super) fn add_device(spec: &mut Spec, new: &Device, fresh: &Spec) {
    if device(spec, &new.name).is_none() {
        let mut new = new.clone();
        // Such a spec keeps the driver in its devices, or leaves it to another file.
        if spec
            .container_edits
            .device_nodes
            .iter()
            .all(|it| it.path != CONTROL)
        {
            new.container_edits.absorb(&fresh.container_edits);
        }
        spec.devices.push(new);
    }
}

pub(super) fn device<'a>(spec: &'a Spec, name: &str) -> Option<&'a Device> {
    let is_it =
        |it: &&Device| it.name == name || is_uuid(name) && it.name.eq_ignore_ascii_case(name);
    spec.devices.iter().find(is_it)
}

/// WSL2 and Tegra have one way to the GPU, and their specs lack names that their plugins send.
pub(super) fn platform_alias(spec: &Spec, name: &str) -> Option<Device> {
    let has_node = |paths: &[&str]| {
        let mut nodes = spec.edits().flat_map(|it| &it.device_nodes);
        nodes.any(|it| paths.contains(&&*it.path))
    };
    let is_other_name = if has_node(&["/dev/dxg"]) {
        is_index(name) || is_uuid(name)
    } else {
        let only_gpu =
            device(spec, "1").is_none() && !spec.devices.iter().any(|it| is_uuid(&it.name));
        let is_tegra = has_node(&["/dev/nvmap", "/dev/nvhost-gpu"]);
        is_tegra && (name == TEGRA || only_gpu && (name == "0" || is_uuid(name)))
    };
    let whole = device(spec, ALL).filter(|_| is_other_name && device(spec, name).is_none())?;
    Some(Device {
        name: name.into(),
        ..whole.clone()
    })
}
