//! What the kubelet gave one container, and how much of its request that covers.

use std::collections::{BTreeSet, HashSet};

use super::checkpoint::Response;
use crate::nvidia::names::{is_gpu_path, is_nvidia};
use crate::nvidia::request::{Markers, from_env, is_qualified, qualify};
use crate::nvidia::{Extra, Source};
use crate::oci::{OciConfig, items, strings};
use crate::settings::Settings;
use crate::spec::name::{ALL, DeviceName, NONE, NVIDIA_GPU_KIND, split_list};
use crate::spec::{DeviceNode, DeviceNumber, Hook, Mount, NetDevice, Specs, host_number};

#[derive(Debug, Default)]
pub(super) struct Allocation {
    /// Every name that a plugin gave. Strategies combine, so one GPU can be here twice.
    pub names: Vec<DeviceName>,
    /// Each device once, by the first of variables, mounts and CDI names that lists it.
    distinct: Vec<DeviceName>,
    keys: HashSet<String>,
    /// GPU nodes that a plugin passed by path.
    nodes: Vec<DeviceNode>,
    pub extras: Vec<Extra>,
}

/// The host devices that make a CDI device what it is, under any of its names.
type Identity = BTreeSet<DeviceNumber>;

impl Allocation {
    pub fn add(&mut self, response: &Response, settings: &Settings) {
        let env = |name: &str| response.envs.get(name).map(String::as_str);
        let variables = match from_env(env, settings) {
            (Source::LegacyImage, _) => Vec::new(),
            (_, names) => names,
        };
        let mut markers = Markers::default();
        for mount in &response.mounts {
            markers.add(&mount.host_path, &mount.container_path);
        }
        // The plugin's annotation prefix is a setting of its own, so any key counts.
        let annotated = response.annotations.values().flat_map(|it| split_list(it));
        let cdi_names = response.cdi_devices.iter().map(|device| &*device.name);
        let cdi_names = cdi_names.chain(annotated).filter(|it| is_qualified(it));
        let mut listed_gpus = false;
        for list in [
            qualify(variables, settings),
            qualify(markers.devices.iter().map(String::as_str), settings),
            qualify(cdi_names, settings),
        ] {
            let repeats_gpus = listed_gpus;
            for name in list.into_iter().filter(|it| it.name != NONE) {
                let is_gpu = is_gpu_kind(&name.kind, settings);
                listed_gpus |= is_gpu;
                if self.keys.insert(name.key()) {
                    if !(is_gpu && repeats_gpus) {
                        self.distinct.push(name.clone());
                    }
                    self.names.push(name);
                }
            }
        }
        let passed = response.devices.iter();
        let passed = passed.filter(|node| is_gpu_node(&node.container_path));
        self.nodes.extend(passed.map(|node| DeviceNode {
            path: node.container_path.clone(),
            host_path: node.host_path.clone(),
            ..DeviceNode::default()
        }));
        let mounted = markers.channels.iter().map(String::as_str);
        let channels = mounted.chain(Extra::listed_channels(env));
        self.extras.extend(channels.filter_map(Extra::channel));
        self.extras.extend(Extra::switched_on(env));
    }

    fn passed(&self) -> Identity {
        self.nodes.iter().filter_map(host_number).collect()
    }

    /// Whether a plugin gave this very name.
    pub fn lists(&self, name: &DeviceName) -> bool {
        self.keys.contains(&name.key())
    }

    /// What `all` of a kind stands for.
    pub fn all_of<'a>(
        &self,
        kind: &str,
        settings: &Settings,
        specs: impl Fn() -> &'a Specs,
    ) -> Vec<DeviceName> {
        let related = |name: &&DeviceName| are_related(&name.kind, kind, settings);
        let mut names: Vec<_> = self.distinct.iter().filter(related).cloned().collect();
        if names.is_empty() && !self.nodes.is_empty() && is_gpu_kind(kind, settings) {
            let passed = self.passed();
            let mut seen = HashSet::new();
            names = specs().names(kind);
            names.retain(|name| {
                let identity = identity(name, specs()).filter(|it| it.is_subset(&passed));
                name.name != ALL && identity.is_some_and(|it| seen.insert(it))
            });
        }
        names
    }

    /// Whether a device would add nothing to what the container was given: it is an allocated one
    /// under another name, or its nodes are in the bundle already.
    pub fn covers(
        &self,
        name: &DeviceName,
        config: &OciConfig,
        settings: &Settings,
        specs: &Specs,
    ) -> bool {
        let is_main_kind = name.kind == NVIDIA_GPU_KIND || name.kind == settings.default_kind;
        if name.name == NONE && is_main_kind && matches!(specs.find(name), Ok(None)) {
            return true;
        }
        if self.lists(&DeviceName::new(&name.kind, ALL)) {
            return true;
        }
        let related = |other: &&DeviceName| are_related(&other.kind, &name.kind, settings);
        let mut allocated = self.names.iter().filter(related);
        identity(name, specs).is_some_and(|wanted| {
            allocated.any(|other| identity(other, specs).as_ref() == Some(&wanted))
                || is_gpu_kind(&name.kind, settings) && wanted.is_subset(&self.passed())
        }) || is_in_bundle(name, config, specs)
    }
}

/// Whether containerd or NRI has put this device in the config. Its nodes prove that, and for a
/// device without nodes its other edits do.
pub(super) fn is_in_bundle(name: &DeviceName, config: &OciConfig, specs: &Specs) -> bool {
    let Ok(Some(definition)) = specs.find(name) else {
        return false;
    };
    let nodes = items(&config.json()["linux"]["devices"]).iter();
    let present: Identity = nodes.filter_map(DeviceNumber::of).collect();
    let has_node = |node| host_number(node).is_some_and(|number| present.contains(&number));
    if is_nvidia(&name.kind)
        && let Some(identity) = identity(name, specs)
    {
        return identity.is_subset(&present);
    }
    let both = [
        &definition.spec.container_edits,
        &definition.device.container_edits,
    ];
    both.iter().all(|edits| {
        let mut variables = edits.env.iter().filter_map(|entry| entry.split_once('='));
        let has_mount = |mount: &Mount| config.mounts().any(|it| it.source() == mount.host_path);
        let has_interface = |interface: &NetDevice| {
            config.json()["linux"]["netDevices"][&interface.host_interface_name].is_object()
        };
        let has_hook = |hook: &Hook| {
            let mut stage = config.hooks(&hook.hook_name).iter();
            stage.any(|it| it["path"] == *hook.path && strings(&it["args"]).eq(&hook.args))
        };
        let groups = items(&config.json()["process"]["user"]["additionalGids"]);
        let has_group = |gid: &u32| groups.iter().any(|it| it == gid);
        let class = &config.json()["linux"]["intelRdt"]["closID"];
        edits.device_nodes.iter().all(has_node)
            && edits.additional_gids.iter().all(has_group)
            && (edits.intel_rdt.iter()).all(|it| class.as_str() == Some(&it.clos_id))
            && edits.mounts.iter().all(has_mount)
            && edits.net_devices.iter().all(has_interface)
            && edits.hooks.iter().all(has_hook)
            && variables.all(|(name, _)| config.env(name).is_some())
    })
}

/// `None` for a device that is unknown, or has no nodes to know it by.
fn identity(name: &DeviceName, specs: &Specs) -> Option<Identity> {
    let nodes = &specs.find(name).ok()??.device.container_edits.device_nodes;
    // Not every spec lists a GPU's DRM nodes, so they cannot tell two GPUs apart.
    let is_gpu = nodes.iter().any(|node| is_gpu_node(&node.path));
    let own = nodes
        .iter()
        .filter(|node| !(is_gpu && node.path.starts_with("/dev/dri/")));
    let numbers: Option<Identity> = own.map(host_number).collect();
    numbers.filter(|numbers| !numbers.is_empty())
}

/// The device plugin, Mokka and the toolkit each publish the same GPUs under a kind of their own.
fn are_related(kind: &str, other: &str, settings: &Settings) -> bool {
    kind == other || is_gpu_kind(kind, settings) && is_gpu_kind(other, settings)
}

fn is_gpu_kind(kind: &str, settings: &Settings) -> bool {
    kind == settings.default_kind || is_nvidia(kind) && kind.ends_with("/gpu")
}

/// A GPU's own node or a MIG slice's, as against the control nodes that all share.
fn is_gpu_node(path: &str) -> bool {
    is_gpu_path(path) || path.starts_with("/dev/nvidia-caps/")
}
