//! One look at the driver and at the `nvidia.com/gpu` spec files. It runs no program.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::flaws::{self, Flaw, Gaps, Reach};
use super::memory::{Approval, Generation, Stored};
use super::mend;
use super::signs::{Signs, Watched, digest};
use crate::nvidia::discover::contents::socket_mounts;
use crate::nvidia::discover::driver::Driver;
use crate::nvidia::discover::kernel::{self, Kernel};
use crate::nvidia::discover::nodes::CONTROL;
use crate::nvidia::discover::options::{Options, under};
use crate::nvidia::names::is_generated;
use crate::nvidia::presence::MOKKA;
use crate::nvidia::toolkit;
use crate::spec::name::{ALL, NONE};
use crate::spec::{Mount, NVIDIA_GPU_KIND, Spec, SpecFile, Specs};
use crate::{Error, Settings};

/// A failure, or a GPU that is unusable, can pass with no sign. It is believed for this long.
const DOUBT_LASTS: Duration = Duration::from_secs(10);

pub(super) struct Survey<'a> {
    settings: &'a Settings,
    options: Options,
    watched: Watched,
    signs: Signs,
    kernel: Kernel,
    sockets: Vec<Mount>,
    dev_root: PathBuf,
    specs: Specs,
    pub generation: Option<Generation>,
}

/// A spec file, and how it stands with the driver.
pub(super) struct Examined<'a> {
    pub path: &'a Path,
    pub spec: &'a Spec,
    pub standing: Standing,
    pub flaw: Option<Flaw>,
    pub gaps: Gaps,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    /// The generator wrote it, and nobody has changed it.
    Ours,
    Mokka,
    /// Somebody else's, which stays in force.
    Working,
    Broken,
}

impl Examined<'_> {
    /// A spec that only adds names of its own is no rival to the generator's.
    pub fn names_gpus(&self) -> bool {
        self.spec.devices.iter().any(|it| is_generated(&it.name))
    }
}

pub(super) fn is_mokka_s(spec: &Spec, settings: &Settings) -> bool {
    let tree = settings.machine_root.join(MOKKA);
    let mut nodes = spec.edits().flat_map(|it| &it.device_nodes);
    nodes.any(|node| Path::new(node.source()).starts_with(&tree))
}

impl<'a> Survey<'a> {
    pub fn take(settings: &'a Settings) -> Result<Self, Error> {
        let options = Options::of(settings)?;
        let version = kernel::version(&options.machine);
        let driver = Driver::locate(&options, version.as_deref()).ok();
        let watched = Watched::of(&options, driver.as_ref(), toolkit::find(settings));
        // The signs come first, so that whatever changes from here on changes them.
        let signs = watched.signs();
        Ok(Self {
            kernel: Kernel::read(&options.machine),
            sockets: driver
                .iter()
                .flat_map(|it| socket_mounts(it, &options))
                .collect(),
            dev_root: driver.map_or(options.machine.clone(), |it| it.dev_root),
            specs: Specs::load_kinds(&settings.spec_dirs, &[NVIDIA_GPU_KIND]),
            generation: Generation::load(settings),
            settings,
            options,
            watched,
            signs,
        })
    }

    /// Lowest priority first.
    pub fn examine(&self) -> Vec<Examined<'_>> {
        let files = self.specs.of_kind(NVIDIA_GPU_KIND);
        files
            .map(|(file, spec)| self.examine_one(file, spec))
            .collect()
    }

    fn examine_one<'s>(&self, file: &'s SpecFile, spec: &'s Spec) -> Examined<'s> {
        let mut examined = Examined {
            path: &file.path,
            spec,
            standing: Standing::Mokka,
            flaw: None,
            gaps: Gaps::default(),
        };
        if is_mokka_s(spec, self.settings) {
            return examined;
        }
        examined.flaw = flaws::worst(spec, &self.kernel);
        // Generators write in that folder, and people in the others.
        let is_generator_s = file.path.parent() == self.folder();
        let marked = |it: &Generation| it.marks.contains(&Generation::mark(spec));
        examined.standing = match examined.flaw.as_ref().map(|it| it.reach) {
            _ if is_generator_s && self.generation.as_ref().is_some_and(marked) => Standing::Ours,
            Some(reach) if is_generator_s || reach == Reach::Everything => Standing::Broken,
            _ => Standing::Working,
        };
        if examined.standing == Standing::Working {
            // To a file from before the driver was loaded, everything would look new.
            let loaded = flaws::made_at(&under(&self.dev_root, Path::new(CONTROL)));
            let written = file
                .modified
                .filter(|&time| is_generator_s || Some(time) > loaded);
            examined.gaps = Gaps::of(spec, written, &self.kernel, &self.dev_root, &self.sockets);
        }
        examined
    }

    /// The last spec folder, unless the refresh service's file names another of them.
    fn folder(&self) -> Option<&Path> {
        let folders = &self.settings.spec_dirs;
        let named = self.options.output.as_ref().and_then(|it| it.parent());
        let named = folders
            .iter()
            .find(|it| named.is_some_and(|named| self.options.on_machine(named) == **it));
        named.or(folders.last()).map(PathBuf::as_path)
    }

    /// Where the generator's spec goes: over the one that it supersedes, since a second would
    /// conflict with it, and otherwise under a name that no other spec has.
    pub fn target(&self, examined: &[Examined]) -> Result<PathBuf, Error> {
        let folder = self
            .folder()
            .ok_or_else(|| Error::Generate("spec-dirs is empty".into()))?;
        let mut superseded = examined.iter().filter(|it| {
            matches!(it.standing, Standing::Ours | Standing::Broken) && it.names_gpus()
        });
        if let Some(old) = superseded.find(|it| it.path.parent() == Some(folder)) {
            return Ok(old.path.into());
        }
        let named = self.options.output.as_ref().and_then(|it| it.file_name());
        let named = named.map(|name| folder.join(name));
        let named = named.filter(|it| {
            it.extension()
                .is_some_and(|it| it == "yaml" || it == "json")
        });
        let usual = named.unwrap_or_else(|| folder.join("nvidia.yaml"));
        let all = Specs::load(&[folder.into()]);
        let is_taken = all
            .files()
            .iter()
            .any(|it| it.path == usual && it.spec.is_ok());
        Ok(if is_taken {
            folder.join("nvidia-gpu.yaml")
        } else {
            usual
        })
    }

    /// The requested names that no spec in force has, under any name.
    pub fn missing<'n>(names: &[&'n str], specs: &[&Spec]) -> Vec<&'n str> {
        let has = |spec: &Spec, name: &str| {
            mend::device(spec, name).is_some() || mend::platform_alias(spec, name).is_some()
        };
        let lacking = |name: &&str| !specs.iter().any(|spec| has(spec, name));
        let named = names
            .iter()
            .copied()
            .filter(|it| is_generated(it) && !matches!(*it, ALL | NONE));
        named.filter(lacking).collect()
    }

    /// The generator's last outcome, if another run would have the same.
    pub fn remembered(&self, names: &[&str]) -> Option<&Generation> {
        let last = self
            .generation
            .as_ref()
            .filter(|it| it.facts == self.facts())?;
        let is_recent = last.time.elapsed().is_ok_and(|age| age < DOUBT_LASTS);
        let Ok(found) = &last.outcome else {
            return is_recent.then_some(last);
        };
        // A slice that was made again has a new UUID behind the same numbers.
        let stays_missing =
            |name: &&str| last.signs == self.signs && (is_recent || found.explain(name).is_none());
        let is_whole = flaws::worst(&found.spec, &self.kernel).is_none_or(|it| it.misleads);
        (is_whole
            && Self::missing(names, &[&found.spec])
                .iter()
                .all(stays_missing))
        .then_some(last)
    }

    /// Notes what the generator gave between the survey `before` and this one.
    pub fn remember(&mut self, before: &Self, outcome: Result<crate::Discovered, String>) {
        let examined = self.examine();
        let ours = examined
            .iter()
            .filter(|it| it.standing == Standing::Ours)
            .map(|it| it.spec);
        let marks = ours
            .chain(outcome.iter().map(|it| &it.spec))
            .map(Generation::mark)
            .collect();
        // The generator itself makes nodes and wakes GPUs. Any other change may have come too late.
        let was_steady =
            before.kernel.slices == self.kernel.slices && before.sockets == self.sockets;
        self.generation = Some(Generation {
            facts: if was_steady {
                self.facts()
            } else {
                before.facts()
            },
            signs: self.signs,
            time: SystemTime::now(),
            outcome,
            marks,
        });
    }

    /// Lets later creates skip the survey until a sign changes.
    pub fn approve(self, files: Vec<PathBuf>, warnings: Vec<String>) {
        let approval = Approval {
            subject: Approval::subject(self.settings, &self.specs),
            files,
            watched: self.watched,
            signs: self.signs,
            warnings,
        };
        let _ = approval.save(self.settings);
    }

    fn facts(&self) -> u64 {
        // GPUs wake and sleep as containers come and go.
        let kernel = Kernel {
            awake: Vec::new(),
            ..self.kernel.clone()
        };
        digest((
            &self.options,
            &self.settings.nvidia_ctk,
            kernel,
            self.signs.certain,
        ))
    }
}
