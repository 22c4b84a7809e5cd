//! Asks `nvidia-smi` for what only NVML knows: indexes, MIG mode and the UUIDs of slices. The shim
//! is static, so it cannot load that library itself.

use std::process::{Command, Output};

use roxmltree::{Document, Node, ParsingOptions};

use super::access::{Access, complaint};
use super::kernel::{is_gpu_uuid, parse_address};

const TABLE: [&str; 2] = [
    "--query-gpu=index,uuid,pci.bus_id,mig.mode.current,name",
    "--format=csv,noheader",
];

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Listed {
    pub index: u32,
    pub uuid: String,
    pub model: String,
    pub address: Option<String>,
    pub minor: Option<u32>,
    pub mig_mode: bool,
    pub slices: Vec<ListedSlice>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct ListedSlice {
    pub index: u32,
    /// Drivers before 470 give none that can be a CDI name.
    pub uuid: Option<String>,
    pub has_graphics: bool,
    /// The ids of the GPU instance and of the compute instance.
    pub ids: Option<[u32; 2]>,
}

#[derive(Debug, Default)]
pub(super) struct Listing {
    pub gpus: Vec<Listed>,
    /// The lines that list nothing, which is where a lost GPU is named.
    pub remarks: Vec<String>,
    /// Why the list may be incomplete.
    pub failure: Option<String>,
}

/// One short query is enough for most nodes. MIG, trouble, or a GPU whose minor number procfs does
/// not give, needs the list and the full report, which takes far longer.
pub(super) fn ask(
    command: impl Fn() -> Command,
    access: &Access,
    has_minor: impl Fn(&Listed) -> bool,
) -> Listing {
    let run = |arguments: &[&str]| {
        let mut command = command();
        command.args(arguments);
        access.output(command)
    };
    let stdout = |output: &Output| String::from_utf8_lossy(&output.stdout).into_owned();
    let list = match run(&TABLE) {
        Ok(table) => {
            let gpus = parse_table(&stdout(&table)).filter(|_| table.status.success());
            let is_plain = |gpu: &Listed| !gpu.mig_mode && has_minor(gpu);
            if let Some(gpus) = gpus.filter(|gpus| gpus.iter().all(is_plain)) {
                let remarks = parse_list(&String::from_utf8_lossy(&table.stderr)).remarks;
                let failure = None;
                return Listing {
                    gpus,
                    remarks,
                    failure,
                };
            }
            run(&["-L"])
        }
        error => error,
    };
    let list = match list {
        Ok(list) => list,
        Err(error) => return Listing::failed(format!("nvidia-smi: {error}")),
    };
    let mut listing = parse_list(&(stdout(&list) + "\n" + &String::from_utf8_lossy(&list.stderr)));
    if !list.status.success() || listing.gpus.is_empty() {
        listing.failure = Some(format!("nvidia-smi -L: {}", complaint(&list)));
    }
    if !listing.gpus.is_empty() {
        let trouble = match run(&["-q", "-x"]) {
            Ok(report) => match add_report(&mut listing.gpus, &stdout(&report)) {
                Ok(()) => None,
                Err(error) if report.status.success() => Some(error.to_string()),
                Err(_) => Some(complaint(&report)),
            },
            Err(error) => Some(error.to_string()),
        };
        let trouble = trouble.map(|cause| format!("nvidia-smi -q -x gave no report: {cause}"));
        listing.failure = listing.failure.or(trouble);
    }
    listing
}

impl Listing {
    pub fn failed(cause: String) -> Self {
        Self {
            failure: Some(cause),
            ..Self::default()
        }
    }
}

/// `None` unless every line is a GPU.
pub(super) fn parse_table(text: &str) -> Option<Vec<Listed>> {
    let row = |line: &str| {
        let cells = Vec::from_iter(line.splitn(5, ',').map(str::trim));
        let [index, uuid, address, mig_mode, model] = cells.try_into().ok()?;
        Some(Listed {
            index: index.parse().ok()?,
            uuid: is_gpu_uuid(uuid).then(|| uuid.into())?,
            model: model.into(),
            address: Some(parse_address(address)?),
            mig_mode: mig_mode == "Enabled",
            ..Listed::default()
        })
    };
    let gpus: Option<Vec<_>> = text.trim().lines().map(row).collect();
    gpus.filter(|gpus| !gpus.is_empty())
}

pub(super) fn parse_list(text: &str) -> Listing {
    let mut listing = Listing::default();
    // The slices under a line that is no GPU belong to no earlier GPU.
    let mut under_gpu = false;
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
        if let Some(gpu) = parse_gpu_line(line) {
            listing.gpus.push(gpu);
            under_gpu = true;
        } else if let Some(slice) = parse_slice_line(line).filter(|_| under_gpu)
            && let Some(gpu) = listing.gpus.last_mut()
        {
            gpu.mig_mode = true;
            gpu.slices.push(slice);
        } else {
            listing.remarks.push(line.into());
            under_gpu &= line.starts_with("MIG ");
        }
    }
    listing
}

/// `GPU 0: NVIDIA H100 80GB HBM3 (UUID: GPU-…)`
fn parse_gpu_line(line: &str) -> Option<Listed> {
    let (head, uuid) = split_uuid(line.strip_prefix("GPU ")?)?;
    let (index, model) = head.split_once(':')?;
    Some(Listed {
        index: index.trim().parse().ok()?,
        uuid: is_gpu_uuid(uuid).then(|| uuid.into())?,
        model: model.trim().into(),
        ..Listed::default()
    })
}

/// `MIG 1g.10gb     Device  0: (UUID: MIG-…)`
fn parse_slice_line(line: &str) -> Option<ListedSlice> {
    let (head, uuid) = split_uuid(line.strip_prefix("MIG ")?)?;
    let (profile, index) = head.rsplit_once("Device")?;
    Some(ListedSlice {
        index: index.trim().strip_suffix(':')?.parse().ok()?,
        uuid: is_gpu_uuid(uuid).then(|| uuid.into()),
        has_graphics: profile.contains("+gfx"),
        ids: None,
    })
}

fn split_uuid(line: &str) -> Option<(&str, &str)> {
    let (head, uuid) = line.strip_suffix(')')?.rsplit_once("(UUID:")?;
    Some((head, uuid.trim()))
}

/// Adds what the XML report knows of each GPU. It has no UUIDs for slices, so they join by index.
pub(super) fn add_report(gpus: &mut [Listed], xml: &str) -> Result<(), roxmltree::Error> {
    let options = ParsingOptions {
        allow_dtd: true,
        ..ParsingOptions::default()
    };
    // A lost GPU is announced before the document.
    let xml = &xml[xml.find('<').unwrap_or_default()..];
    let document = Document::parse_with_options(xml, options)?;
    for report in children(document.root_element(), "gpu") {
        let uuid = value(report, "uuid");
        let Some(gpu) = gpus.iter_mut().find(|gpu| Some(&*gpu.uuid) == uuid) else {
            continue;
        };
        gpu.address = report.attribute("id").and_then(parse_address);
        gpu.minor = number(report, "minor_number");
        let mut modes = children(report, "mig_mode");
        gpu.mig_mode |= modes.any(|it| value(it, "current_mig") == Some("Enabled"));
        let devices = children(report, "mig_devices").flat_map(|it| children(it, "mig_device"));
        for device in devices {
            let [index, outer, inner] =
                ["index", "gpu_instance_id", "compute_instance_id"].map(|it| number(device, it));
            if let Some(slice) = gpu.slices.iter_mut().find(|it| Some(it.index) == index) {
                slice.ids = outer.zip(inner).map(Into::into);
            }
        }
    }
    Ok(())
}

fn children<'a>(parent: Node<'a, 'a>, name: &str) -> impl Iterator<Item = Node<'a, 'a>> {
    parent.children().filter(move |it| it.has_tag_name(name))
}

fn value<'a>(parent: Node<'a, 'a>, name: &str) -> Option<&'a str> {
    Some(children(parent, name).next()?.text()?.trim())
}

fn number(parent: Node, name: &str) -> Option<u32> {
    value(parent, name)?.parse().ok()
}
