//! Builds the `nvidia.com/gpu` spec from the driver alone: procfs, sysfs, the driver's folders and
//! `nvidia-smi`. docs/discovery.md describes what it finds.

pub(super) mod access;
pub(super) mod contents;
mod devices;
pub(super) mod driver;
mod gpus;
pub(super) mod kernel;
pub(super) mod nodes;
pub(super) mod options;
#[cfg(test)]
mod properties;
mod smi;
pub(super) mod tree;

use serde::{Deserialize, Serialize};

use self::access::Access;
use self::driver::Driver;
use self::gpus::{Inventory, Unusable};
use self::kernel::Kernel;
use self::nodes::Nodes;
use self::options::Options;
use self::smi::{Listed, Listing};
use crate::error::listed;
use crate::spec::{ContainerEdits, NVIDIA_GPU_KIND, Spec};

pub(super) const SMI: &str = "nvidia-smi";

/// A spec for the driver as it is now.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Discovered {
    pub spec: Spec,
    /// What every container that gets this spec may suffer from.
    pub warnings: Vec<String>,
    pub(crate) unusable: Vec<Unusable>,
    /// Why the spec may lack names that no entry of `unusable` has.
    pub(crate) doubt: Option<String>,
    /// The spec lacks that module's nodes only because access was read-only.
    pub(crate) would_load_uvm: bool,
    /// Without `nvidia-smi` the spec has no indexes.
    pub(crate) lacks_smi: bool,
}

#[derive(Debug)]
pub(crate) enum Failure {
    /// The node has no driver in a form that discovery knows.
    Unrecognised(String),
    Broken(String),
}

impl Discovered {
    /// The warnings, and what is wrong with each GPU that the spec lacks.
    pub fn remarks(&self) -> impl Iterator<Item = String> {
        self.warnings.iter().cloned().chain(self.troubles())
    }

    pub(crate) fn troubles(&self) -> impl Iterator<Item = String> {
        self.unusable
            .iter()
            .filter(|it| it.is_trouble)
            .map(ToString::to_string)
    }

    /// Why the spec lacks this name, if the node may have such a GPU.
    pub(crate) fn explain(&self, name: &str) -> Option<String> {
        let has_name = |it: &&Unusable| it.names.iter().any(|it| it.eq_ignore_ascii_case(name));
        let cause = self.unusable.iter().find(has_name).map(|it| &it.cause);
        let may_be_unlisted = crate::spec::is_uuid(name) || name.contains(':');
        let cause = cause.or(self.doubt.as_ref().filter(|_| may_be_unlisted))?;
        Some(format!("GPU {name} is not offered: {cause}"))
    }
}

pub(crate) fn discover(options: &Options, access: &Access) -> Result<Discovered, Failure> {
    let before = Kernel::read(&options.machine);
    let driver = Driver::locate(options, before.version.as_deref())?;
    let listing = list_gpus(&driver, &before, options, access);
    // nvidia-smi loads the module and wakes the GPUs, which tell more from then on.
    let mut kernel = Kernel::read(&options.machine);
    let driver = match kernel.version == before.version {
        true => driver,
        false => Driver::locate(options, kernel.version.as_deref())?,
    };
    let mut uvm_attempt = None;
    if kernel.version.is_some() && kernel.uvm_major.is_none() {
        uvm_attempt = Some(nodes::load_uvm(&driver, options, access));
        kernel = Kernel::read(&options.machine);
    }
    let would_load_uvm = !access.may_change && uvm_attempt == Some(Ok(()));
    if access.is_cancelled() {
        return Err(Failure::Broken("the create was cancelled".into()));
    }

    for gpu in &listing.gpus {
        for (minor, ids) in gpu
            .slices
            .iter()
            .filter_map(|slice| gpu.minor.zip(slice.ids))
        {
            kernel.add_hidden_slice(&options.machine, minor, ids);
        }
    }
    let nodes = Nodes::new(&kernel, &driver, options, access);
    let mut inventory = Inventory::of(&kernel, &listing);
    let identified = !inventory.gpus.is_empty() || !kernel.cards.is_empty();
    let devices = devices::of(&mut inventory, &nodes, options);
    if devices.is_empty() {
        let causes = match inventory.unusable.is_empty() {
            true => listed(&listing.failure, 1),
            // A failure of nvidia-smi is the cause for each of them.
            false => listed(
                &inventory.unusable,
                if listing.failure.is_some() { 1 } else { 8 },
            ),
        };
        let message = format!("driver {} has no usable GPU: {causes}", driver.version);
        return Err(match identified {
            true => Failure::Broken(message),
            false => Failure::Unrecognised(message),
        });
    }
    let mut warnings = Vec::new();
    if let ([Err(cause), _], false) = (nodes.uvm(), would_load_uvm) {
        let attempt = uvm_attempt
            .and_then(Result::err)
            .map(|it| format!(" ({it})"));
        warnings.push(format!(
            "CUDA cannot start until nvidia-uvm is loaded: {cause}{}; run `modprobe nvidia-uvm`",
            attempt.unwrap_or_default()
        ));
    }
    let mut container_edits = contents::edits(&driver, options);
    container_edits.absorb(&control_nodes(&nodes, options)?);
    let mut spec = Spec {
        kind: NVIDIA_GPU_KIND.into(),
        devices,
        container_edits,
        ..Spec::default()
    };
    spec.cdi_version = spec.needed_version().0.into();
    complete_dev(&spec, &nodes, &mut warnings);
    Ok(Discovered {
        spec,
        warnings,
        unusable: inventory.unusable,
        doubt: listing.failure,
        would_load_uvm,
        lacks_smi: driver.program(SMI).is_none(),
    })
}

fn list_gpus(driver: &Driver, kernel: &Kernel, options: &Options, access: &Access) -> Listing {
    let Some(program) = driver.program(SMI) else {
        return Listing::failed(format!(
            "there is no nvidia-smi under {}",
            driver.tree.path.display()
        ));
    };
    // nvidia-smi cannot always make the nodes that it needs. A failure is reported where it counts.
    let nodes = Nodes::new(kernel, driver, options, access);
    let _ = nodes.control();
    for card in kernel.cards.iter().filter(|card| !card.excluded) {
        let _ = card.minor.map(|minor| nodes.gpu(minor));
    }
    let has_minor = |gpu: &Listed| gpus::card_of(gpu, kernel).is_some_and(|it| it.minor.is_some());
    smi::ask(|| driver.command(&program), access, has_minor)
}

fn control_nodes(nodes: &Nodes, options: &Options) -> Result<ContainerEdits, Failure> {
    let [uvm, uvm_tools] = nodes.uvm();
    let mut found = Vec::from_iter([nodes.modeset(), uvm, uvm_tools].into_iter().flatten());
    found.push(nodes.control().map_err(Failure::Broken)?);
    Ok(devices::with_groups(found, options))
}

/// Makes MIG's management nodes, which a container gets by a variable, and the `/dev/char` links.
fn complete_dev(spec: &Spec, nodes: &Nodes, warnings: &mut Vec<String>) {
    let management = nodes.kernel.management.iter();
    let management = Vec::from_iter(management.flat_map(|&it| nodes.capability(it)));
    let mut all = (spec.edits().flat_map(|it| &it.device_nodes)).chain(&management);
    if let Err(error) = all.try_for_each(|node| nodes.link_by_number(node)) {
        warnings.push(format!(
            "cannot make the links in /dev/char: {error}; a reload of systemd may take the GPUs \
             from running containers"
        ));
    }
}
