//! Plans one pass.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use hooks::input::{PassInput, Step};
use nix::sys::statvfs::{FsFlags, statvfs};
use serde_json::Value;

use super::handover;
use super::mounts::{self, DriverMounts};
use crate::Error;
use crate::nvidia::hook::Action;
use crate::nvidia::names::is_gpu_path;
use crate::oci::edits::Edits;
use crate::oci::{OciConfig, Runtime, text};
use crate::plan::files::BundleFile;
use crate::plan::layout::{Launch, PlannedHook};

pub(super) struct PassPlanner<'a> {
    pub config: &'a OciConfig,
    pub launch: &'a Launch<'a>,
    pub edits: &'a Edits,
    pub driver: &'a DriverMounts,
    pub shortcuts: bool,
    /// Whether no other hook could see which mounts the runtime has made.
    pub only_hook: bool,
    /// The mounts that are left to the runtime.
    pub mounts: &'a mut Vec<Value>,
    pub files: &'a mut Vec<BundleFile>,
}

impl PassPlanner<'_> {
    /// The hook that carries out `actions`, unless they come to nothing on this host.
    pub fn hook(&mut self, actions: Vec<Action>) -> Result<Option<PlannedHook>, Error> {
        let (config, launch) = (self.config, self.launch);
        let mut input = PassInput {
            bundle: launch.bundle.to_owned(),
            root: launch.root(config),
            reuse_cache: self.shortcuts,
            restoring: launch.restoring,
            ..PassInput::default()
        };
        for action in actions {
            match action {
                Action::Step(step) => add_step(&mut input.steps, step),
                Action::FreezeDeviceNodes => {
                    input.params = BundleFile::frozen_params(config, launch.bundle)?
                        .map(|file| self.add(file));
                }
            }
        }
        if input.steps.is_empty() && input.params.is_none() {
            return Ok(None);
        }

        input.libraries = mounts::libraries(self.mounts, &input.steps, self.driver);
        input.writable = mounts::writable_sources(self.mounts);
        input.reopen_root = self.may_find_root_read_only(&input.root);

        let (mut stage, mut program) = ("createContainer", launch.program.to_owned());
        if launch.restoring {
            stage = "createRuntime";
            input.mounts = mounts::view_for_restore(self.mounts);
            self.adapt_to_restore(&mut input.steps);
        } else if config.has_user_namespace() {
            program = self.open_to_user_namespace()?;
        } else if self.shortcuts && self.only_hook && !input.reopen_root {
            input.mounts = handover::take_over(self.mounts, config, launch.runtime, self.driver);
        }
        // runc makes a volume read-only as it mounts it, so the kernel refuses any write.
        if launch.runtime != Runtime::KnownRunc || launch.restoring {
            input.read_only = mounts::read_only_sources(self.mounts);
        }
        Ok(Some(PlannedHook::Pass {
            stage: stage.into(),
            program,
            input,
        }))
    }

    /// crun before 1.26 makes the root read-only before it runs hooks, and so may an unknown
    /// runtime. A root that was read-only before the runtime saw it stays so.
    fn may_find_root_read_only(&self, root: &Path) -> bool {
        let is_early = match self.launch.runtime {
            Runtime::KnownRunc => false,
            Runtime::Crun(major, minor) => (major, minor) < (1, 26),
            Runtime::Other => true,
        };
        is_early
            && self.config.json()["root"]["readonly"] == true
            && !self.launch.read_only_snapshot
            && !statvfs(root).is_ok_and(|it| it.flags().contains(FsFlags::ST_RDONLY))
    }

    fn add(&mut self, file: BundleFile) -> PathBuf {
        let path = file.path.clone();
        if !self.files.contains(&file) {
            self.files.push(file);
        }
        path
    }

    /// Returns a path by which the namespace's root can execute the pass.
    fn open_to_user_namespace(&mut self) -> Result<PathBuf, Error> {
        let Launch {
            bundle, program, ..
        } = *self.launch;
        self.add(BundleFile::open_warnings(bundle));
        let program = program
            .canonicalize()
            .map_err(|error| Error::file("find", program, error))?;
        let copy = BundleFile::reachable_copy(&program, bundle)?;
        Ok(copy.map_or(program, |copy| self.add(copy)))
    }

    /// CRIU brings back `/dev` with its content, and only after the pass.
    fn adapt_to_restore(&self, steps: &mut [Step]) {
        let in_dev = |path: &PathBuf| Path::new("/").join(path).starts_with("/dev");
        for step in steps {
            match step {
                Step::CreateSymlinks(links) => links.retain(|(_, link)| !in_dev(link)),
                Step::Chmod { paths, .. } => paths.retain(|path| !in_dev(path)),
                Step::UpdateApplicationProfile(minors) => *minors = Some(self.gpu_minors()),
                Step::EnableCudaCompat(_) | Step::UpdateLdcache(_) => {}
            }
        }
    }

    fn gpu_minors(&self) -> Vec<u64> {
        let own = self.config.devices().iter();
        let own = own.map(|node| (text(&node["path"]), node["minor"].as_u64().unwrap_or(0)));
        let added = self.edits.devices.iter();
        let added =
            added.filter_map(|node| Some((node.path().to_str()?, node.minor().unsigned_abs())));
        let gpus = own.chain(added).filter(|(path, _)| is_gpu_path(path));
        BTreeMap::from_iter(gpus).into_values().collect()
    }
}

/// The cache is built once, in the place of its last hook, from the folders of all of them.
fn add_step(steps: &mut Vec<Step>, mut step: Step) {
    if let Step::UpdateLdcache(folders) = &mut step
        && let Some(index) = steps
            .iter()
            .rposition(|step| matches!(step, Step::UpdateLdcache(_)))
        && let Step::UpdateLdcache(earlier) = steps.remove(index)
    {
        folders.splice(..0, earlier);
    }
    steps.push(step);
}
