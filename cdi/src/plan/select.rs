//! Looks up the granted devices, and makes a plan of their edits.

use std::path::Path;

use indexmap::IndexSet;

use super::collect::{Collector, Origin};
use super::model::Plan;
use crate::Error;
use crate::guard::{GUARD_VARIABLE, Ruling};
use crate::nvidia::Extra;
use crate::oci::OciConfig;
use crate::settings::Settings;
use crate::spec::name::{ALL, NONE, NVIDIA_GPU_KIND};
use crate::spec::writer::Activity;
use crate::spec::{ContainerEdits, Device, DeviceName, Spec, SpecFile, Specs};

pub(crate) enum Failure {
    /// No spec defines these. Explaining that reads every file, so it waits for the last try.
    Unknown(Vec<DeviceName>),
    Other(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

pub(crate) struct Selection {
    pub plan: Plan,
    /// The plan works, but a fresh spec may do better.
    pub outdated: bool,
}

/// A device, or with `None` only the edits that its spec's devices share.
type Choice<'a> = (&'a SpecFile, &'a Spec, Option<&'a Device>);

pub(crate) fn select(
    ruling: &Ruling,
    specs: &Specs,
    config: &OciConfig,
    settings: &Settings,
) -> Result<Selection, Failure> {
    let mut plan = Plan::default();
    let mut collector = Collector::new(config, settings);
    let mut files = IndexSet::new();
    let mut devices = IndexSet::new();
    for (file, spec, device) in choose(&ruling.granted.devices, specs)? {
        let origin = |device| Origin {
            spec: &file.path,
            kind: &spec.kind,
            device,
        };
        if file.activity == Activity::Open {
            return Err(Error::Unfinished(file.path.clone()).into());
        }
        if files.insert(&file.path) {
            collector.add(&spec.container_edits, origin(None));
        }
        if let Some(device) = device {
            devices.insert(DeviceName::new(&spec.kind, &device.name));
            collector.add(&device.container_edits, origin(Some(&device.name)));
        }
    }
    let root = settings.driver_root.as_deref().or(collector.driver_root());
    let root = root.unwrap_or(Path::new("/"));
    let extras = host_extras(&ruling.granted.extras, root, config, &mut plan.warnings)?;
    for edits in &extras {
        let origin = Origin {
            spec: root,
            kind: NVIDIA_GPU_KIND,
            device: None,
        };
        collector.add(edits, origin);
    }
    if ruling.decision.restricts() {
        collector.set_variable(GUARD_VARIABLE, ruling.decision.reason());
    }
    if ruling.decision.is_notable() {
        plan.warnings.push(format!("guard: {}", ruling.decision));
    }
    let collected = collector.finish()?;
    // A broken file may have been meant to override the ones that were used.
    plan.warnings.extend(specs.problems());
    plan.warnings.extend(collected.warnings);
    plan.left_out = collected.left_out;
    plan.edits = collected.edits;
    plan.decision = Some(ruling.decision.clone());
    plan.devices = devices.into_iter().collect();
    plan.specs = files.iter().map(|it| it.display().to_string()).collect();
    Ok(Selection {
        plan,
        outdated: collected.outdated,
    })
}

fn choose<'a>(names: &[DeviceName], specs: &'a Specs) -> Result<Vec<Choice<'a>>, Failure> {
    let find = |name: &DeviceName| -> Result<Option<Choice<'a>>, Error> {
        let found = specs.find(name)?;
        Ok(found.map(|it| (it.file, it.spec, Some(it.device))))
    };
    let mut chosen = Vec::new();
    let mut unknown = Vec::new();
    for name in names {
        let before = chosen.len();
        match find(name)? {
            Some(choice) => chosen.push(choice),
            None if name.name == ALL => {
                for each in specs.names(&name.kind) {
                    chosen.extend(find(&each)?);
                }
            }
            None if name.name == NONE => {
                let foremost = specs.of_kind(&name.kind).last();
                chosen.extend(foremost.map(|(file, spec)| (file, spec, None)));
            }
            None => {}
        }
        if chosen.len() == before {
            unknown.push(name.clone());
        }
    }
    if unknown.is_empty() {
        Ok(chosen)
    } else {
        Err(Failure::Unknown(unknown))
    }
}

fn host_extras(
    extras: &[Extra],
    root: &Path,
    config: &OciConfig,
    warnings: &mut Vec<String>,
) -> Result<Vec<ContainerEdits>, Error> {
    let mut found = Vec::new();
    for &extra in extras {
        if extra.needs_privilege() && !config.is_privileged() {
            warnings.push(format!("ignored {extra}: it needs CAP_SYS_ADMIN"));
            continue;
        }
        let edits = extra.edits(root);
        match extra {
            _ if !edits.device_nodes.is_empty() => found.push(edits),
            Extra::ImexChannel(id) => {
                return Err(Error::Request(format!(
                    "this host has no {extra}; create /dev/nvidia-caps-imex-channels/channel{id}"
                )));
            }
            _ => warnings.push(format!("ignored {extra}: this host has no nodes for it")),
        }
    }
    Ok(found)
}
