//! Gathers the edits of the chosen devices, and checks them against the host.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use hooks::input::only_graphics_needs;
use indexmap::{IndexMap, IndexSet};
use oci_spec::runtime as oci;

use super::layout::{LeftOut, hook_environment};
use crate::Error;
use crate::error::quoted;
use crate::files::components;
use crate::nvidia::names::is_nvidia;
use crate::oci::OciConfig;
use crate::oci::edits::{Edits, ProcessEdits, StagedHook};
use crate::oci::propagation;
use crate::settings::Settings;
use crate::spec::catalog::how_to_write;
use crate::spec::host::HostNode;
use crate::spec::{ContainerEdits, DeviceNode, Hook, IntelRdt, Mount, name};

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
        let (control, _) = self.nodes.get("/dev/nvidiactl")?;
        Path::new(control.source()).parent()?.parent()
    }

    pub fn finish(mut self) -> Result<Collected, Error> {
        for (node, origin) in std::mem::take(&mut self.nodes).into_values() {
            match HostNode::of(node) {
                Ok(found) => self.add_node(node, &found, origin),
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

    fn add_node(&mut self, node: &DeviceNode, found: &HostNode, origin: Origin) {
        let number = found.number;
        if node.major != 0 && (node.major, node.minor) != (number.major, number.minor) {
            self.warnings.push(format!(
                "{} gives {} as {}:{}; using the host's {}:{}",
                origin.spec.display(),
                node.source(),
                node.major,
                node.minor,
                number.major,
                number.minor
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
        // In a user namespace the runtime cannot make nodes. It binds the host's node of the same
        // path, which is the wrong one or none if the spec has it elsewhere.
        if node.source() != node.path && found.mode.is_some() && self.config.has_user_namespace() {
            let bind = Mount {
                host_path: node.host_path.clone(),
                container_path: node.path.clone(),
                options: vec!["bind".into()],
                mount_type: "bind".into(),
            };
            self.edits.mounts.push(oci_mount(&bind, true));
            return;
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

fn given(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

fn given_list(items: &[String]) -> Option<Vec<String>> {
    (!items.is_empty()).then(|| items.to_vec())
}

fn oci_mount(mount: &Mount, keep_private: bool) -> oci::Mount {
    let mut options = given_list(&mount.options);
    let propagation = propagation(mount.options.iter().map(String::as_str));
    if keep_private && mount.is_bind() && matches!(propagation, None | Some("shared")) {
        options.get_or_insert_default().push("rprivate".into());
    }
    let mut converted = oci::Mount::default();
    converted
        .set_destination(mount.container_path.as_str().into())
        .set_source(Some(mount.host_path.as_str().into()))
        .set_typ(given(&mount.mount_type))
        .set_options(options);
    converted
}

fn oci_hook(hook: &Hook) -> StagedHook {
    let env = given_list(&hook.env).unwrap_or_else(hook_environment);
    let mut converted = oci::Hook::default();
    converted
        .set_path(hook.path.as_str().into())
        .set_args(given_list(&hook.args))
        .set_env(Some(env))
        .set_timeout(hook.timeout);
    StagedHook {
        stage: hook.hook_name.clone(),
        hook: converted,
    }
}

fn oci_rdt(rdt: &IntelRdt) -> oci::LinuxIntelRdt {
    let mut converted = oci::LinuxIntelRdt::default();
    converted
        .set_clos_id(given(&rdt.clos_id))
        .set_l3_cache_schema(given(&rdt.l3_cache_schema))
        .set_mem_bw_schema(given(&rdt.mem_bw_schema))
        .set_schemata(given_list(&rdt.schemata))
        .set_enable_monitoring(rdt.enable_monitoring.then_some(true));
    converted
}
