//! The spec's devices: each GPU and slice under each of its names, and `all`.

use std::fs;
use std::path::Path;

use super::contents::links_hook;
use super::gpus::{Gpu, Inventory};
use super::kernel::drm_names;
use super::nodes::Nodes;
use super::options::Options;
use crate::files;
use crate::spec::name::ALL;
use crate::spec::{ContainerEdits, Device, DeviceNode};

/// A GPU whose nodes cannot be had moves to the inventory's unusable ones.
pub(super) fn of(inventory: &mut Inventory, nodes: &Nodes, options: &Options) -> Vec<Device> {
    let chosen = Vec::from_iter(options.list("DEVICE_IDS"));
    let (mut by_index, mut others) = (Vec::new(), Vec::new());
    let mut all = ContainerEdits::default();
    for gpu in std::mem::take(&mut inventory.gpus) {
        let is_chosen = |id: &&str| *id == ALL || gpu.names().iter().any(|name| name == id);
        if !chosen.is_empty() && !chosen.iter().any(is_chosen) {
            inventory.leave_out(gpu.names(), "nvidia-cdi-refresh.env leaves it out");
            continue;
        }
        let edits = match edits(&gpu, nodes, options) {
            Ok(edits) => edits,
            Err(cause) => {
                inventory.refuse(gpu.names(), cause);
                continue;
            }
        };
        let named = |name| device(name, edits.clone());
        by_index.extend(gpu.index.clone().map(named));
        others.extend(
            gpu.uuid
                .clone()
                .into_iter()
                .chain(typed_name(&gpu, options))
                .map(named),
        );
        all.absorb(&edits);
    }
    // With no other device, the spec would be invalid without `all`.
    let unwanted = options
        .list("NO_ALL_DEVICE")
        .any(|it| matches!(it, "1" | "true" | "TRUE" | "True"));
    by_index.append(&mut others);
    if !all.device_nodes.is_empty() && (!unwanted || by_index.is_empty()) {
        by_index.push(device(ALL.into(), all));
    }
    by_index
}

fn device(name: String, container_edits: ContainerEdits) -> Device {
    Device {
        name,
        container_edits,
        ..Device::default()
    }
}

/// Such as `gpu0` and `mig0:1`, where the refresh service's file asks for those.
fn typed_name(gpu: &Gpu, options: &Options) -> Option<String> {
    let wanted = options
        .list("DEVICE_NAME_STRATEGIES")
        .any(|it| it == "type-index");
    let index = gpu.index.as_ref().filter(|_| wanted)?;
    Some([if index.contains(':') { "mig" } else { "gpu" }, index].concat())
}

fn edits(gpu: &Gpu, nodes: &Nodes, options: &Options) -> Result<ContainerEdits, String> {
    let mut found = vec![nodes.gpu(gpu.minor)?];
    for &capability in &gpu.capabilities {
        found.push(nodes.capability(capability)?);
    }
    let drm = Vec::from_iter(
        gpu.drm_address
            .iter()
            .flat_map(|it| drm_names(&options.machine, it)),
    );
    found.extend(
        drm.iter()
            .filter_map(|name| nodes.existing(&format!("/dev/dri/{name}"))),
    );

    let by_path = Path::new("/dev/dri/by-path");
    let links = files::entries(&nodes.on_host(by_path))
        .into_iter()
        .filter_map(|link| {
            let target = fs::read_link(&link).ok()?;
            let is_own = drm.iter().any(|it| target.ends_with(it));
            is_own.then_some((target.to_str()?.to_owned(), by_path.join(link.file_name()?)))
        });
    Ok(ContainerEdits {
        hooks: Vec::from_iter(links_hook(links, options)),
        ..with_groups(found, options)
    })
}

/// A container needs a node's group unless everybody may read and write the node.
pub(super) fn with_groups(device_nodes: Vec<DeviceNode>, options: &Options) -> ContainerEdits {
    let is_closed = |node: &&DeviceNode| node.file_mode.is_some_and(|mode| mode & 0o006 != 0o006);
    let groups = device_nodes
        .iter()
        .filter(is_closed)
        .filter_map(|node| node.gid);
    let wanted = |_: &u32| !options.has_feature("no-additional-gids-for-device-nodes");
    let mut additional_gids = Vec::from_iter(groups.filter(wanted));
    additional_gids.dedup();
    ContainerEdits {
        device_nodes,
        additional_gids,
        ..ContainerEdits::default()
    }
}
