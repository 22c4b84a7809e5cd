//! What the kernel module tells through procfs and sysfs.

use std::fs;
use std::path::{Path, PathBuf};

use crate::files;

pub(crate) const PROCFS: &str = "proc/driver/nvidia";

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Kernel {
    /// `None` if the module is not loaded, or a sandbox hides it.
    pub version: Option<String>,
    /// In PCI order.
    pub cards: Vec<Card>,
    pub slices: Vec<Slice>,
    /// The minor numbers of the GPUs whose slices procfs shows. It shows none for a GPU that the
    /// driver has shut down for want of a user.
    pub awake: Vec<u32>,
    /// The capabilities to configure and to monitor MIG.
    pub management: Vec<Capability>,
    pub uvm_major: Option<u32>,
    pub caps_major: Option<u32>,
    pub has_modeset: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Card {
    pub address: String,
    pub minor: Option<u32>,
    /// Some GPUs tell it only after they have first been opened.
    pub uuid: Option<String>,
    pub excluded: bool,
    /// Its names in sysfs's `drm` folder, such as `card1`.
    pub drm: Vec<String>,
}

/// A live compute instance of MIG.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Slice {
    pub gpu_minor: u32,
    /// The ids of the GPU instance and of the compute instance.
    pub ids: [u32; 2],
    /// One for each of the ids.
    pub capabilities: [Capability; 2],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Capability {
    pub minor: u32,
    pub mode: u32,
}

/// How the module's parameters want its device nodes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct NodePolicy {
    pub may_modify: bool,
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
}

impl Kernel {
    pub fn read(machine: &Path) -> Self {
        let procfs = machine.join(PROCFS);
        let cards = files::entries(&procfs.join("gpus")).into_iter();
        let cards = cards.filter_map(|folder| {
            let address = parse_address(folder.file_name()?.to_str()?)?;
            Some(Card {
                drm: drm_names(machine, &address),
                ..parse_card(address, &text(&folder.join("information")))
            })
        });
        let management = ["config", "monitor"].map(|it| procfs.join("capabilities/mig").join(it));
        let majors = text(&machine.join("proc/devices"));
        Self {
            version: version(machine),
            cards: cards.collect(),
            slices: slices(&procfs.join("capabilities")),
            awake: numbered(&procfs.join("capabilities"), "gpu")
                .iter()
                .map(|it| it.0)
                .collect(),
            management: management.iter().filter_map(|it| capability(it)).collect(),
            uvm_major: parse_major(&majors, "nvidia-uvm"),
            caps_major: parse_major(&majors, "nvidia-caps"),
            has_modeset: parse_major(&majors, "nvidia-modeset").is_some(),
        }
    }

    /// Adds a slice of a GPU that is not awake, from the table of all possible ones.
    pub(super) fn add_hidden_slice(&mut self, machine: &Path, gpu_minor: u32, ids: [u32; 2]) {
        if self.awake.contains(&gpu_minor) {
            return;
        }
        let table = text(&machine.join("proc/driver/nvidia-caps/mig-minors"));
        let outer = format!("gpu{gpu_minor}/gi{}", ids[0]);
        let [inner, outer] = [format!("{outer}/ci{}", ids[1]), outer].map(|instance| {
            let key = instance + "/access ";
            let minor = table.lines().find_map(|line| line.strip_prefix(&key))?;
            Some(Capability {
                minor: minor.trim().parse().ok()?,
                mode: 0o444,
            })
        });
        self.slices
            .extend(outer.zip(inner).map(|capabilities| Slice {
                gpu_minor,
                ids,
                capabilities: capabilities.into(),
            }));
    }

    pub fn card_with_uuid(&self, uuid: &str) -> Option<&Card> {
        let has_it = |card: &&Card| card.uuid.iter().any(|it| it.eq_ignore_ascii_case(uuid));
        self.cards.iter().find(has_it)
    }
}

pub(super) fn drm_names(machine: &Path, address: &str) -> Vec<String> {
    let entries = files::entries(
        &machine
            .join("sys/bus/pci/devices")
            .join(address)
            .join("drm"),
    );
    Vec::from_iter(
        entries
            .iter()
            .filter_map(|it| Some(it.file_name()?.to_str()?.into())),
    )
}

impl NodePolicy {
    pub fn read(machine: &Path) -> Self {
        let params = text(&machine.join(PROCFS).join("params"));
        Self {
            may_modify: number(&params, "ModifyDeviceFiles") != Some(0),
            uid: number(&params, "DeviceFileUID").unwrap_or(0),
            gid: number(&params, "DeviceFileGID").unwrap_or(0),
            mode: number(&params, "DeviceFileMode").unwrap_or(0o666),
        }
    }
}

/// The version of the module, if it is loaded.
pub(crate) fn version(machine: &Path) -> Option<String> {
    let files = [machine.join(PROCFS), machine.join("sys/module/nvidia")];
    files
        .iter()
        .find_map(|it| parse_version(&text(&it.join("version"))))
}

/// Files in procfs have no size, and one that is absent says nothing.
pub(super) fn text(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into()
}

fn slices(capabilities: &Path) -> Vec<Slice> {
    let mut slices = Vec::new();
    for (gpu_minor, gpu) in numbered(capabilities, "gpu") {
        for (gpu_instance, outer) in numbered(&gpu.join("mig"), "gi") {
            // A GPU instance is no device until it has a compute instance.
            for (compute_instance, inner) in numbered(&outer, "ci") {
                let [outer, inner] = [&outer, &inner].map(|it| capability(&it.join("access")));
                slices.extend(outer.zip(inner).map(|capabilities| Slice {
                    gpu_minor,
                    ids: [gpu_instance, compute_instance],
                    capabilities: capabilities.into(),
                }));
            }
        }
    }
    slices
}

/// The entries of a folder that are called `prefix` and a number.
pub(crate) fn numbered(folder: &Path, prefix: &str) -> Vec<(u32, PathBuf)> {
    let number_of = |path: &Path| {
        path.file_name()?
            .to_str()?
            .strip_prefix(prefix)?
            .parse()
            .ok()
    };
    let entries = files::entries(folder).into_iter();
    Vec::from_iter(entries.filter_map(|path| Some((number_of(&path)?, path))))
}

fn capability(access: &Path) -> Option<Capability> {
    let access = text(access);
    Some(Capability {
        minor: number(&access, "DeviceFileMinor")?,
        mode: number(&access, "DeviceFileMode").unwrap_or(0o400),
    })
}

/// The module's two flavours word their banners differently, but neither has another such word.
pub(super) fn parse_version(banner: &str) -> Option<String> {
    let mut words = banner.lines().next()?.split_whitespace();
    words.find(|word| is_version(word)).map(Into::into)
}

/// A driver's version, such as `550.135` or `580.82.07`.
pub(crate) fn is_version(word: &str) -> bool {
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|it| it.is_ascii_digit());
    word.contains('.') && word.split('.').all(is_number)
}

pub(super) fn parse_card(address: String, information: &str) -> Card {
    let uuid = field(information, "GPU UUID").filter(|it| is_gpu_uuid(it));
    // Drivers before 470 have the second name.
    let excluded = ["GPU Excluded", "Blacklisted"].map(|key| field(information, key));
    Card {
        address,
        minor: number(information, "Device Minor"),
        uuid: uuid.map(Into::into),
        excluded: excluded.contains(&Some("Yes")),
        drm: Vec::new(),
    }
}

/// Whether the text can name a device. An unknown UUID is spelled with question marks.
pub(super) fn is_gpu_uuid(text: &str) -> bool {
    crate::spec::is_uuid(text) && crate::spec::name::is_device_name(text)
}

/// A PCI address as sysfs spells it. NVML has a longer domain and capital letters.
pub(super) fn parse_address(text: &str) -> Option<String> {
    let parts = text.trim().split([':', '.']);
    let parts: Option<Vec<_>> = parts.map(|it| u32::from_str_radix(it, 16).ok()).collect();
    let [domain, bus, device, function] = parts?.try_into().ok()?;
    Some(format!("{domain:04x}:{bus:02x}:{device:02x}.{function:x}"))
}

pub(super) fn parse_major(devices: &str, driver: &str) -> Option<u32> {
    let characters = devices.split("Block devices:").next()?.lines();
    let mut rows = characters.filter_map(|line| line.trim().split_once(' '));
    rows.find(|(_, name)| *name == driver)?.0.parse().ok()
}

fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    Some(fields.find(|(name, _)| name.trim() == key)?.1.trim())
}

fn number(text: &str, key: &str) -> Option<u32> {
    field(text, key)?.parse().ok()
}
