//! Gathers the edits of the chosen devices, and checks them against the host.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use hooks::input::only_graphics_needs;
use indexmap::{IndexMap, IndexSet};
use oci_spec::runtime as oci;

use super::convert::{given, oci_hook, oci_mount, oci_rdt};
use super::layout::LeftOut;
use crate::Error;
use crate::error::quoted;
use crate::files::components;
use crate::nvidia::names::{is_gpu_path, is_nvidia};
use crate::oci::edits::{Edits, ProcessEdits};
use crate::oci::{MountView, OciConfig};
use crate::settings::Settings;
use crate::spec::catalog::how_to_write;
use crate::spec::host::HostNode;
use crate::spec::{ContainerEdits, DeviceNode, Hook, Mount, name};

const CONTROL_NODE: &str = "/dev/nvidiactl";

/// Where an edit is written, for messages.
#[derive(Clone, Copy)]
pub(crate) struct Origin<'a> {
    pub spec: &'a Path,
    pub kind: &'a str,
    /// `None` for the edits that all of a spec's devices share.
    pub device: Option<&'a str>,
}

/// Of edits to one variable or path, the last wins.
pub(crate) struct Collector<'a> {
    config: &'a OciConfig,
    settings: &'a Settings,
    env: IndexMap<&'a str, &'a str>,
    groups: IndexSet<u32>,
    nodes: IndexMap<&'a str, (&'a DeviceNode, Origin<'a>)>,
    mounts: IndexMap<Vec<&'a str>, (&'a Mount, Origin<'a>)>,
    hooks: IndexSet<&'a Hook>,
    edits: Edits,
    warnings: Vec<String>,
    left_out: Vec<LeftOut>,
    outdated: bool,
}

pub(crate) struct Collected {
    pub edits: Edits,
    pub warnings: Vec<String>,
    pub left_out: Vec<LeftOut>,
    /// Whether something was left out that a fresh spec may have under another path.
    pub outdated: bool,
}

impl<'a> Collector<'a> {
    pub fn new(config: &'a OciConfig, settings: &'a Settings) -> Self {
        Self {
            config,
            settings,
            env: IndexMap::new(),
            groups: IndexSet::new(),
            nodes: IndexMap::new(),
            mounts: IndexMap::new(),
            hooks: IndexSet::new(),
            edits: Edits::default(),
            warnings: Vec::new(),
            left_out: Vec::new(),
            outdated: false,
        }
    }

    pub fn set_variable(&mut self, name: &'a str, value: &'a str) {
        self.env.insert(name, value);
    }

    pub fn add(&mut self, edits: &'a ContainerEdits, origin: Origin<'a>) {
        let variables = edits.env.iter().filter_map(|entry| entry.split_once('='));
        self.env.extend(variables);
        if self.settings.device_groups || origin.kind != name::NVIDIA_GPU_KIND {
            let groups = edits.additional_gids.iter();
            self.groups.extend(groups.filter(|&&group| group != 0));
        }
        for node in &edits.device_nodes {
            self.nodes.insert(&node.path, (node, origin));
        }
        for mount in &edits.mounts {
            let target = components(&mount.container_path);
            self.mounts.insert(target, (mount, origin));
        }
        self.hooks.extend(&edits.hooks);
        for interface in &edits.net_devices {
            let (on_host, name) = (&interface.host_interface_name, &interface.name);
            self.edits.net_devices.insert(on_host.clone(), name.clone());
        }
        if let Some(rdt) = &edits.intel_rdt {
            self.edits.intel_rdt = Some(oci_rdt(rdt));
        }
    }

    /// The folder that holds the driver's `dev`, as the gathered control node tells it.
    pub fn driver_root(&self) -> Option<&'a Path> {
        let (control, _) = self.nodes.get(CONTROL_NODE)?;
        Path::new(control.source()).parent()?.parent()
    }

    pub fn finish(mut self) -> Result<Collected, Error> {
        self.check_control_node()?;
        for (node, origin) in std::mem::take(&mut self.nodes).into_values() {
            match HostNode::of(node) {
                Ok(found) => self.add_node(node, &found, origin)?,
                Err(cause) => self.missing(origin, &node.path, node.source(), &cause)?,
            }
        }
        let shared_root = self.config.has_shared_root();
        for (mount, origin) in std::mem::take(&mut self.mounts).into_values() {
            let source = &mount.host_path;
            if mount.is_bind()
                && source.starts_with('/')
                && let Err(cause) = fs::metadata(source)
            {
                self.missing(origin, &mount.container_path, source, &cause.to_string())?;
            } else if !(shared_root && self.would_reach_host(mount)) {
                self.edits.mounts.push(oci_mount(mount, shared_root));
            }
        }
        self.edits.hooks = self.hooks.into_iter().map(oci_hook).collect();
        let groups = self.groups.into_iter().collect();
        self.edits.process = ProcessEdits::new(self.config, self.env, groups);
        Ok(Collected {
            edits: self.edits,
            warnings: self.warnings,
            left_out: self.left_out,
            outdated: self.outdated,
        })
    }

    /// A spec that ends before its common edits is valid, and gives a GPU that nothing can use.
    fn check_control_node(&self) -> Result<(), Error> {
        let is_gpu = |(node, origin): &&(&DeviceNode, Origin)| {
            is_gpu_path(&node.path) && is_nvidia(origin.kind) && origin.kind.ends_with("/gpu")
        };
        let Some((gpu, origin)) = self.nodes.values().find(is_gpu) else {
            return Ok(());
        };
        let control = components(CONTROL_NODE);
        let shows_it = |mount: MountView| mount.is_bind() && control.starts_with(&mount.target());
        if self.nodes.contains_key(CONTROL_NODE)
            || self.mounts.contains_key(&control)
            || self
                .config
                .devices()
                .iter()
                .any(|node| node["path"] == CONTROL_NODE)
            || self.config.mounts().any(shows_it)
        {
            return Ok(());
        }
        Err(Error::Incomplete {
            spec: origin.spec.to_owned(),
            gpu: gpu.path.clone(),
            fix: how_to_write(origin.kind),
        })
    }

    fn add_node(
        &mut self,
        node: &DeviceNode,
        found: &HostNode,
        origin: Origin,
    ) -> Result<(), Error> {
        let number = found.number;
        let given_as = || {
            format!(
                "{} gives {} as {}:{}",
                origin.spec.display(),
                node.source(),
                node.major,
                node.minor
            )
        };
        if node.major != 0 && (node.major, node.minor) != (number.major, number.minor) {
            self.warnings
                .push(format!("{}; using the host's {number}", given_as()));
        } else if let Some(host) = found
            .at_source
            .filter(|it| *it != number && !node.host_path.is_empty())
        {
            self.warnings.push(format!(
                "{}, and that counts, though the host has {host} there",
                given_as()
            ));
        }
        if number.class != 'p' && node.permissions != "none" {
            let mut rule = oci::LinuxDeviceCgroup::default();
            rule.set_allow(true)
                .set_typ(Some(number.oci_type()))
                .set_major(Some(number.major))
                .set_minor(Some(number.minor))
                .set_access(given(&node.permissions).or_else(|| Some("rwm".into())));
            self.edits.device_rules.push(rule);
        }
        if let Some(host_path) = self.bind_source(node, found, origin)? {
            let bind = Mount {
                host_path,
                container_path: node.path.clone(),
                options: vec!["bind".into()],
                mount_type: "bind".into(),
            };
            self.edits.mounts.push(oci_mount(&bind, true));
            return Ok(());
        }
        let user = &self.config.json()["process"]["user"];
        let own = |key: &str| u32::try_from(user[key].as_u64()?).ok().filter(|&id| id > 0);
        let mut device = oci::LinuxDevice::default();
        device
            .set_path(node.path.as_str().into())
            .set_typ(number.oci_type())
            .set_major(number.major)
            .set_minor(number.minor)
            .set_file_mode(node.file_mode.or(found.mode))
            .set_uid(node.uid.or_else(|| own("uid")))
            .set_gid(node.gid.or_else(|| own("gid")));
        self.edits.devices.push(device);
        Ok(())
    }

    /// In a user namespace the runtime cannot make nodes. It binds the host's node of the same
    /// path, so a device that the host has elsewhere has to be mounted from there.
    fn bind_source(
        &self,
        node: &DeviceNode,
        found: &HostNode,
        origin: Origin,
    ) -> Result<Option<String>, Error> {
        if !self.config.has_user_namespace() || found.number.class == 'p' {
            return Ok(None);
        }
        match found.path(node) {
            Some(path) => Ok((path != node.path).then_some(path)),
            None => Err(Error::Unresolved(format!(
                "{} gives {} as {}, and a container in a user namespace can only have a node that \
                 the host has; create one beside {}, or correct the spec",
                origin.spec.display(),
                quoted(&node.path),
                found.number,
                quoted(node.source())
            ))),
        }
    }

    /// A missing source is an error, unless only graphics would need it.
    fn missing(
        &mut self,
        origin: Origin,
        target: &str,
        source: &str,
        cause: &str,
    ) -> Result<(), Error> {
        let cause = format!("{source:?}: {cause}");
        if is_nvidia(origin.kind) && only_graphics_needs(Path::new(target)) {
            let spec = origin.spec.display();
            let why = format!("graphics may not work: {spec} lists {cause}");
            self.left_out.push(LeftOut::new(target, why));
            self.outdated = true;
            return Ok(());
        }
        let entry = match origin.device {
            Some(name) => format!("{} of device {}", quoted(target), quoted(name)),
            None => format!("{} of the common edits", quoted(target)),
        };
        Err(Error::Stale {
            spec: origin.spec.to_owned(),
            entry,
            cause,
            fix: how_to_write(origin.kind),
        })
    }

    /// A mount inside a bidirectional volume would be made on the host too, so it is left out.
    fn would_reach_host(&mut self, mount: &Mount) -> bool {
        let path = &mount.container_path;
        let target = components(path);
        let around = self
            .config
            .mounts()
            .filter(|it| target.starts_with(&it.target()));
        let nearest = around.max_by_key(|it| it.target().len());
        let Some(volume) = nearest.filter(|it| it.stays_shared()) else {
            return false;
        };
        let source = Path::new(volume.source());
        let inside = &target[volume.target().len()..];
        let shown = inside.iter().fold(source.to_owned(), |at, it| at.join(it));
        let identity = |path: &Path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
        if identity(&shown) != identity(Path::new(&mount.host_path)) {
            let volume = quoted(volume.destination());
            let why = format!(
                "it lies in the bidirectional volume {volume}, and would appear on the host"
            );
            self.left_out.push(LeftOut::new(path, why));
        }
        true
    }
}
