//! Compares a spec with the driver, without running a program.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use hooks::input::only_graphics_needs;

use crate::nvidia::discover::contents::SOCKETS;
use crate::nvidia::discover::driver::version_of;
use crate::nvidia::discover::kernel::Kernel;
use crate::nvidia::discover::nodes::{CAPABILITY_PREFIX, CONTROL, UVM};
use crate::nvidia::discover::options::under;
use crate::nvidia::names::is_gpu_path;
use crate::spec::name::ALL;
use crate::spec::{ContainerEdits, Device, DeviceNode, Mount, Spec, host_number};

/// Something that a spec says, and that is no longer so.
#[derive(Debug, Clone)]
pub(super) struct Flaw {
    pub reach: Reach,
    pub cause: String,
    /// A container would start, but with a GPU or a driver that is not the right one.
    pub misleads: bool,
}

/// What a flaw spoils.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    Graphics,
    SomeDevices,
    Everything,
}

/// What the node has and a spec lacks.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Gaps {
    /// The paths of control nodes and sockets. Without `nvidiactl`, the whole driver is missing.
    pub common: Vec<String>,
    /// The nodes of new GPUs and slices.
    pub gpus: Vec<String>,
}

/// The flaw that reaches furthest.
pub(super) fn worst(spec: &Spec, kernel: &Kernel) -> Option<Flaw> {
    let misleading = |reach| {
        move |cause| Flaw {
            reach,
            cause,
            misleads: true,
        }
    };
    let of_devices = spec.devices.iter().flat_map(|device| {
        let misplaced = misplaced(device, kernel).map(misleading(Reach::SomeDevices));
        gone(&device.container_edits, Reach::SomeDevices).chain(misplaced)
    });
    let version = other_version(spec, kernel).map(misleading(Reach::Everything));
    let all = gone(&spec.container_edits, Reach::Everything)
        .chain(of_devices)
        .chain(version);
    all.max_by_key(|flaw| (flaw.reach, flaw.misleads))
}

fn gone(edits: &ContainerEdits, reach: Reach) -> impl Iterator<Item = Flaw> {
    let nodes = edits
        .device_nodes
        .iter()
        .filter(|it| host_number(it).is_none());
    // A daemon that has stopped spoils nothing.
    let mounts = edits
        .mounts
        .iter()
        .filter(|it| is_gone(it) && socket_name(&it.host_path).is_none());
    let paths = nodes.map(|it| (&it.path, it.source()));
    let paths = paths.chain(mounts.map(|it| (&it.container_path, &*it.host_path)));
    paths.map(move |(target, source)| Flaw {
        reach: if only_graphics_needs(Path::new(target)) {
            Reach::Graphics
        } else {
            reach
        },
        cause: format!("{source} is gone"),
        misleads: false,
    })
}

pub(super) fn is_gone(mount: &Mount) -> bool {
    mount.is_bind() && mount.host_path.starts_with('/') && !Path::new(&mount.host_path).exists()
}

/// Which of the daemons' sockets a path is, under whatever root.
pub(super) fn socket_name(path: &str) -> Option<&'static str> {
    SOCKETS
        .iter()
        .map(|places| places[0])
        .find(|it| path.ends_with(it))
}

fn other_version(spec: &Spec, kernel: &Kernel) -> Option<String> {
    let module = kernel.version.as_ref()?;
    let mounts = spec.edits().flat_map(|it| &it.mounts);
    let versions = mounts.filter_map(|it| version_of(it.host_path.rsplit('/').next()?));
    let versions = Vec::from_iter(versions);
    let other = versions
        .first()
        .filter(|_| !versions.contains(&&**module))?;
    Some(format!(
        "its libraries have version {other}, but the kernel module has {module}"
    ))
}

/// Whether the name now belongs to other nodes, or to nothing. A destroyed slice can leave its
/// nodes behind, so their presence proves nothing.
fn misplaced(device: &Device, kernel: &Kernel) -> Option<String> {
    let name = &device.name;
    let gpus = minors(&device.container_edits, "/dev/nvidia");
    let mut capabilities = minors(&device.container_edits, CAPABILITY_PREFIX);
    capabilities.retain(|minor| kernel.management.iter().all(|it| it.minor != *minor));
    let live = kernel
        .slices
        .iter()
        .flat_map(|it| it.capabilities)
        .map(|it| it.minor);
    let is_sliced = kernel.slices.iter().any(|it| gpus.contains(&it.gpu_minor));
    let is_awake = kernel.awake.iter().any(|it| gpus.contains(it));
    if is_awake && !capabilities.is_subset(&live.collect())
        || is_sliced && capabilities.is_empty() && name != ALL
    {
        return Some(format!("the MIG slices of its device {name} have changed"));
    }
    if !name.to_ascii_uppercase().starts_with("GPU-") || gpus.is_empty() {
        return None;
    }
    let is_right = match kernel.card_with_uuid(name) {
        Some(card) => {
            let nodes = device.container_edits.device_nodes.iter();
            let mut drm = nodes.filter_map(|it| Some(it.source().rsplit_once("/dev/dri/")?.1));
            !card.excluded
                && card.minor.is_none_or(|it| gpus.contains(&it))
                && (card.drm.is_empty() || drm.all(|name| card.drm.iter().any(|it| it == name)))
        }
        None => kernel.cards.is_empty() || kernel.cards.iter().any(|it| it.uuid.is_none()),
    };
    (!is_right).then(|| format!("{name} is no longer the GPU behind its device nodes"))
}

/// The numbers that follow `prefix` in the host paths of the nodes.
pub(super) fn minors(edits: &ContainerEdits, prefix: &str) -> BTreeSet<u32> {
    let minor = |node: &DeviceNode| node.source().rsplit_once(prefix)?.1.parse().ok();
    edits.device_nodes.iter().filter_map(minor).collect()
}

impl Gaps {
    /// CUDA cannot do without `nvidia-uvm`. Anything else may have been left out on purpose, so it
    /// counts only if it came after the spec was `written`.
    pub fn of(
        spec: &Spec,
        written: Option<SystemTime>,
        kernel: &Kernel,
        dev_root: &Path,
        sockets: &[Mount],
    ) -> Self {
        let nodes = || spec.edits().flat_map(|it| &it.device_nodes);
        let lacks = |path: &str| !nodes().any(|it| it.source().ends_with(path));
        let on_host = |path: &str| under(dev_root, Path::new(path));
        let mut gaps = Self::default();
        if lacks(CONTROL) {
            let has_gpu = nodes().any(|it| is_gpu_path(&it.path));
            gaps.common.extend(has_gpu.then(|| CONTROL.into()));
            return gaps;
        }
        let can_have_uvm = kernel.version.is_some() || on_host(UVM[0]).exists();
        if lacks(UVM[0]) && can_have_uvm || has_old_major(&on_host(UVM[0]), kernel.uvm_major) {
            gaps.common.extend(UVM.map(String::from));
        }
        let Some(written) = written else {
            return gaps;
        };
        let is_new = |path: &Path| made_at(path).is_none_or(|made| made > written);
        for socket in sockets.iter().filter(|it| is_new(Path::new(&it.host_path))) {
            let mut mounts = spec.edits().flat_map(|it| &it.mounts);
            if !mounts.any(|it| socket_name(&it.host_path) == socket_name(&socket.container_path)) {
                gaps.common.push(socket.container_path.clone());
            }
        }
        let cards = kernel
            .cards
            .iter()
            .filter(|it| !it.excluded)
            .filter_map(|it| it.minor);
        let slices = kernel.slices.iter().map(|it| it.capabilities[1].minor);
        let paths = cards.map(|minor| format!("/dev/nvidia{minor}"));
        let paths = paths.chain(slices.map(|minor| format!("{CAPABILITY_PREFIX}{minor}")));
        gaps.gpus
            .extend(paths.filter(|it| lacks(it) && is_new(&on_host(it))));
        gaps
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

pub(super) fn made_at(path: &Path) -> Option<SystemTime> {
    let found = fs::symlink_metadata(path).ok()?;
    let age = Duration::new(
        found.ctime().try_into().ok()?,
        found.ctime_nsec().try_into().ok()?,
    );
    SystemTime::UNIX_EPOCH.checked_add(age)
}

/// Whether the node is left over from an earlier load of its module.
fn has_old_major(node: &Path, major: Option<u32>) -> bool {
    let found = fs::symlink_metadata(node)
        .ok()
        .filter(|it| it.file_type().is_char_device());
    let majors = found.map(|it| nix::sys::stat::major(it.rdev())).zip(major);
    majors.is_some_and(|(has, wants)| has != u64::from(wants))
}
