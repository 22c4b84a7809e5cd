//! Decides which specs a request is served from, and what is to change on disk if that works.

use std::path::{Path, PathBuf};

use super::flaws::Reach;
use super::mend;
use super::survey::{Examined, Standing, Survey};
use crate::Error;
use crate::nvidia::discover::Discovered;
use crate::spec::Spec;

#[derive(Debug, Default)]
pub(super) struct Verdict {
    /// The specs to plan with in place of these files. `None` leaves a file out.
    pub amendments: Vec<(PathBuf, Option<Spec>)>,
    pub write: Option<Write>,
    /// Our own files, which would hide a spec that works.
    pub withdrawn: Vec<PathBuf>,
    /// The files that are true as they are, if nothing needs a change.
    pub approved: Option<Vec<PathBuf>>,
    pub warnings: Vec<String>,
}

/// A spec that is to be written.
#[derive(Debug)]
pub struct Write {
    pub path: PathBuf,
    /// JSON, which is YAML too and many times faster to read.
    pub text: String,
    pub reason: String,
}

/// The foremost spec of somebody else's that works and names GPUs as a generator does.
fn in_force<'a>(examined: &'a [Examined<'a>]) -> Option<&'a Examined<'a>> {
    let works = |it: &Examined| matches!(it.standing, Standing::Working | Standing::Mokka);
    examined.iter().rfind(|it| works(it) && it.names_gpus())
}

fn working<'a>(examined: &'a [Examined<'a>]) -> Vec<&'a Spec> {
    let working = examined
        .iter()
        .filter(|it| it.standing == Standing::Working);
    working.map(|it| it.spec).collect()
}

fn has_wrong_devices(file: &Examined) -> bool {
    file.flaw
        .as_ref()
        .is_some_and(|it| it.reach == Reach::SomeDevices)
}

/// Whether the verdict depends on what the generator would give.
pub(super) fn needs_generator(examined: &[Examined], names: &[&str]) -> bool {
    let needs_mending = |it: &Examined| {
        it.standing == Standing::Working && (has_wrong_devices(it) || !it.gaps.is_empty())
    };
    in_force(examined).is_none_or(|main| {
        main.standing != Standing::Mokka
            && (examined.iter().any(needs_mending)
                || !Survey::missing(names, &working(examined)).is_empty())
    })
}

/// `found` must be given if [`needs_generator`] says so.
pub(super) fn reach(
    survey: &Survey,
    examined: &[Examined],
    names: &[&str],
    found: Option<&Discovered>,
) -> Result<Verdict, Error> {
    let main = in_force(examined);
    let mut verdict = Verdict::default();
    let mut true_files = Vec::new();
    let mut is_settled = true;
    let fresh = found.map(|it| &it.spec);
    for file in examined {
        let mut spec = file.spec.clone();
        match file.standing {
            Standing::Mokka => {}
            Standing::Working => {
                is_settled &= verdict.mend(file, &mut spec, fresh);
                if main.is_some_and(|main| main.path == file.path) {
                    let missing = Survey::missing(names, &working(examined));
                    add_names(&mut spec, &missing, names, fresh);
                }
            }
            Standing::Ours | Standing::Broken => {
                verdict.amendments.push((file.path.into(), None));
                if file.standing == Standing::Ours && main.is_some() {
                    verdict.withdrawn.push(file.path.into());
                }
                continue;
            }
        }
        true_files.push(file.path.to_owned());
        if spec != *file.spec {
            verdict.amendments.push((file.path.into(), Some(spec)));
        }
    }
    if let (None, Some(found)) = (main, found) {
        let path = survey.target(examined)?;
        verdict.write = write(examined, &path, found)?;
        let mut spec = found.spec.clone();
        add_names(&mut spec, &[], names, None);
        verdict.amendments.retain(|(amended, _)| *amended != path);
        verdict.amendments.push((path.clone(), Some(spec)));
        true_files.push(path);
    }
    verdict
        .warnings
        .extend(found.iter().flat_map(|it| it.warnings.clone()));
    is_settled &= !verdict.changes_files();
    verdict.approved = is_settled.then_some(true_files);
    Ok(verdict)
}

impl Verdict {
    pub fn changes_files(&self) -> bool {
        self.write.is_some() || !self.withdrawn.is_empty()
    }

    /// Returns whether the file is right as it is.
    fn mend(&mut self, file: &Examined, spec: &mut Spec, fresh: Option<&Spec>) -> bool {
        let mut faults = Vec::new();
        mend::drop_stopped_sockets(spec);
        if spec != file.spec {
            faults.push("a daemon's socket is gone".to_owned());
        }
        if let Some(fresh) = fresh {
            if let Some(flaw) = file.flaw.as_ref().filter(|_| has_wrong_devices(file)) {
                mend::correct_devices(spec, fresh);
                faults.push(flaw.cause.clone());
            }
            let before = spec.clone();
            mend::fill_gaps(spec, &file.gaps, fresh);
            if *spec != before {
                let lacking = [&*file.gaps.common, &file.gaps.gpus].concat();
                faults.push(format!("it lacks {}", lacking.join(", ")));
            }
        }
        if !faults.is_empty() {
            self.warnings.push(format!(
                "{} is behind the driver: {}; the shim makes up for that in each container and \
                 leaves the file as it is",
                file.path.display(),
                faults.join(", and ")
            ));
        }
        faults.is_empty()
    }
}

fn add_names(spec: &mut Spec, missing: &[&str], names: &[&str], fresh: Option<&Spec>) {
    for (fresh, name) in fresh
        .iter()
        .flat_map(|it| missing.iter().map(move |name| (it, name)))
    {
        if let Some(device) = mend::device(fresh, name) {
            mend::add_device(spec, device, fresh);
        }
    }
    for name in names {
        let alias = mend::platform_alias(spec, name);
        spec.devices.extend(alias);
    }
}

/// `None` if the file already holds this spec.
fn write(examined: &[Examined], path: &Path, found: &Discovered) -> Result<Option<Write>, Error> {
    let spec = &found.spec;
    if examined.iter().any(|it| it.path == path && it.spec == spec) {
        return Ok(None);
    }
    let old = examined.iter().rfind(|it| it.standing != Standing::Working);
    let mut reason: String = match old.map(|it| (it.path, &it.flaw)) {
        None => "the node has no spec for its GPUs".into(),
        Some((old, Some(flaw))) => format!("{} is stale: {}", old.display(), flaw.cause),
        Some((_, None)) => "the driver has changed".into(),
    };
    if found.would_load_uvm {
        reason += "; it would first load nvidia-uvm, and add that module's nodes";
    }
    let text = serde_json::to_string_pretty(spec).map_err(|it| Error::file("write", path, it))?;
    Ok(Some(Write {
        path: path.into(),
        text: text + "\n",
        reason,
    }))
}
