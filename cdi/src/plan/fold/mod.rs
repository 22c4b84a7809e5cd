//! Lays out a container's mounts and hooks. Each run of NVIDIA's hooks is folded into one pass.

mod handover;
mod mounts;
mod pass;

use std::collections::HashSet;
use std::path::Path;

use serde_json::{Value, json};

pub(super) use self::mounts::{DriverMounts, libraries, read_only_sources, writable_sources};
use self::pass::PassPlanner;
use super::layout::{Launch, Layout, LeftOut, PlannedHook, hook_environment};
use super::model::Plan;
use crate::nvidia::hook::{self, Action, Command};
use crate::nvidia::names::is_gpu_path;
use crate::oci::{OciConfig, items, strings, text};
use crate::settings::Settings;
use crate::spec::STAGES;
use crate::{Error, files};

/// The stages before `pivot_root`, in which NVIDIA's hooks do their work.
const EARLY_STAGES: &[&str] = STAGES.split_at(3).0;

/// A place in the list of hooks.
enum Slot {
    Pass(Vec<Action>),
    Program(&'static str, Value),
}

enum Fate {
    Folded(Action),
    Kept,
    Dropped(LeftOut),
}

pub(super) fn has_nvidia_hook(config: &OciConfig) -> bool {
    let mut hooks = EARLY_STAGES.iter().flat_map(|stage| config.hooks(stage));
    hooks.any(hook::is_nvidia)
}

/// Gives the plan its layout, unless the container has nothing to do with devices.
pub(super) fn lay_out(
    plan: &mut Plan,
    config: &OciConfig,
    settings: &Settings,
    launch: &Launch,
) -> Result<(), Error> {
    plan.edits.remove_legacy_hook = config.hooks("prestart").iter().any(hook::is_legacy);
    let has_gpu = config
        .devices()
        .iter()
        .any(|node| is_gpu_path(text(&node["path"])));
    if !(plan.request.is_some()
        || plan.edits.remove_legacy_hook
        || has_gpu
        || has_nvidia_hook(config))
    {
        return Ok(());
    }
    let added: HashSet<_> = plan.edits.devices.iter().map(|node| node.path()).collect();
    let is_injected = |node: &&Value| {
        let path = text(&node["path"]);
        path.starts_with("/dev/nvidia") && !added.contains(&Path::new(path).to_owned())
    };
    let injected_nodes = config
        .devices()
        .iter()
        .filter(is_injected)
        .cloned()
        .collect();

    let hooks = plan.edits.merged_hooks(config)?;
    let rewrites_hooks = hooks
        .iter()
        .any(|(stage, it)| EARLY_STAGES.contains(stage) && hook::is_nvidia(it));
    let slots = fold(hooks, plan, settings)?;
    let mut mounts = plan.edits.merged_mounts(config)?;
    let driver = DriverMounts::new(&plan.edits);
    if plan.request.is_some() || rewrites_hooks {
        for left_out in mounts::drop_impossible_graphics(&mut mounts, &driver) {
            plan.edits
                .mounts
                .retain(|it| it.destination() != Path::new(&left_out.what));
            plan.left_out.push(left_out);
        }
    }

    let mut planner = PassPlanner {
        config,
        launch,
        edits: &plan.edits,
        driver: &driver,
        shortcuts: settings.shortcuts,
        only_hook: slots.len() == 1,
        mounts: &mut mounts,
        files: &mut plan.files,
    };
    let mut hooks = Vec::with_capacity(slots.len());
    for slot in slots {
        hooks.extend(match slot {
            Slot::Pass(actions) => planner.hook(actions)?,
            Slot::Program(stage, hook) => Some(PlannedHook::Program {
                stage: stage.into(),
                hook,
            }),
        });
    }
    plan.layout = Some(Layout {
        runtime: launch.runtime,
        injected_nodes,
        runtime_mounts: mounts,
        hooks,
        rewrites_hooks,
    });
    Ok(())
}

/// Other hooks keep their place and order. One that stands between NVIDIA's splits the pass.
fn fold(
    hooks: Vec<(&'static str, Value)>,
    plan: &mut Plan,
    settings: &Settings,
) -> Result<Vec<Slot>, Error> {
    let (mut earlier, mut slots) = (Vec::new(), Vec::new());
    for (stage, mut hook) in hooks {
        match (fate(stage, &mut hook, settings)?, slots.last_mut()) {
            (Fate::Folded(action), Some(Slot::Pass(actions))) => actions.push(action),
            (Fate::Folded(action), _) => slots.push(Slot::Pass(vec![action])),
            (Fate::Kept, _) if stage != "createContainer" && EARLY_STAGES.contains(&stage) => {
                earlier.push(Slot::Program(stage, hook));
            }
            (Fate::Kept, _) => slots.push(Slot::Program(stage, hook)),
            (Fate::Dropped(left_out), _) => {
                plan.edits.hooks.retain(|added| {
                    let arguments = added.hook.args().iter().flatten();
                    added.hook.path() != Path::new(text(&hook["path"]))
                        || !arguments.eq(strings(&hook["args"]))
                });
                if !plan.left_out.contains(&left_out) {
                    plan.left_out.push(left_out);
                }
            }
        }
    }
    earlier.append(&mut slots);
    Ok(earlier)
}

fn fate(stage: &str, hook: &mut Value, settings: &Settings) -> Result<Fate, Error> {
    let program = text(&hook["path"]);
    if stage == "prestart" && hook::is_legacy(hook) {
        let why = "it is NVIDIA's legacy hook, whose work the shim does";
        return Ok(Fate::Dropped(LeftOut::routinely(program, why)));
    }
    let Some(command) = Command::of(hook).filter(|_| EARLY_STAGES.contains(&stage)) else {
        return Ok(Fate::Kept);
    };
    let name = command.name;
    let what = || format!("hook {name:?}");
    if name == "noop" {
        return Ok(Fate::Dropped(LeftOut::routinely(what(), "it does nothing")));
    }
    if settings
        .disabled_hooks
        .iter()
        .any(|it| it == name || it == "all")
    {
        return Ok(Fate::Dropped(LeftOut::routinely(
            what(),
            "the settings switch it off",
        )));
    }
    let is_there = || program.contains('/') && files::find_program(program).is_some();
    match command.action() {
        Ok(Some(action)) => return Ok(Fate::Folded(action)),
        // A later toolkit's hook, or a later option of a known one.
        Ok(None) | Err(Error::UnknownHookOption { .. }) if is_there() => {}
        Ok(None) => {
            let why = format!("the shim does not know it, and {program:?} is not there to run it");
            return Ok(Fate::Dropped(LeftOut::new(what(), why)));
        }
        Err(error) => return Err(error),
    }
    if items(&hook["env"]).is_empty() {
        hook["env"] = json!(hook_environment());
    }
    Ok(Fate::Kept)
}
