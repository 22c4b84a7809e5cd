//! Replaces the NVIDIA hooks of an OCI spec with the pass.

mod command;
mod host;
mod mounts;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use self::command::{Action, Command};
use crate::input::{PassInput, Step};
use crate::pass::warnings;
use crate::{Error, SUBCOMMAND};

const LEGACY_PROGRAMS: [&str; 2] = ["nvidia-container-runtime-hook", "nvidia-container-toolkit"];
/// Never empty: runc gives a hook without an environment the container's, `LD_PRELOAD` included.
const ENVIRONMENT: [&str; 1] =
    ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"];
/// For a volume that never answers, or a sibling container that stops the pass with a signal.
const TIMEOUT_SECONDS: u64 = 60;
/// The stages before `pivot_root`, in the order in which they run.
const STAGES: [&str; 3] = ["prestart", "createRuntime", "createContainer"];

#[derive(Clone, Copy, Debug)]
pub struct FoldOptions<'a> {
    /// The shim's binary.
    pub program: &'a Path,
    pub bundle: &'a Path,
    /// The hooks that are switched off, by name, or `all`.
    pub disabled: &'a [String],
    /// Whether the pass may reuse the image's linker cache and make mounts in runc's place.
    pub shortcuts: bool,
    /// The destinations of the mounts that our CDI edits added.
    pub movable_mounts: &'a [String],
    /// Whether the container comes from a checkpoint, for which runc runs no `createContainer` hook.
    pub restoring: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Folded {
    pub changed: bool,
    pub warnings: Vec<String>,
}

/// A place in the `createContainer` list.
enum Slot {
    Pass(Vec<Action>),
    Other(Value),
}

/// Replaces each run of NVIDIA hooks with one pass. Other hooks keep their place and order.
pub fn fold(config: &mut Value, options: &FoldOptions) -> Result<Folded, Error> {
    let concerns_us = |hook: &Value| is_legacy(hook) || command::is_nvidia(hook);
    if !STAGES
        .iter()
        .flat_map(|stage| list(&config["hooks"][stage]))
        .any(concerns_us)
    {
        return Ok(Folded::default());
    }

    let mut warnings = Vec::new();
    let mut hooks = config["hooks"].clone();
    let mut slots = Vec::new();
    for stage in STAGES {
        let Some(listed) = hooks.get_mut(stage).and_then(Value::as_array_mut) else {
            continue;
        };
        for mut hook in std::mem::take(listed) {
            if stage == "prestart" && is_legacy(&hook) {
                continue;
            }
            match (
                sort_out(&mut hook, options, &mut warnings)?,
                slots.last_mut(),
            ) {
                (Fate::Dropped, _) => {}
                (Fate::Native(action), Some(Slot::Pass(actions))) => actions.push(action),
                (Fate::Native(action), _) => slots.push(Slot::Pass(vec![action])),
                (Fate::Kept, _) if stage == "createContainer" => slots.push(Slot::Other(hook)),
                (Fate::Kept, _) => listed.push(hook),
            }
        }
    }

    let other_hooks = hooks
        .as_object()
        .into_iter()
        .flatten()
        .any(|(_, stage)| !list(stage).is_empty());
    let alone = slots.len() == 1 && !other_hooks;
    let mounts_before = list(&config["mounts"]).len();
    mounts::drop_impossible_graphics(config, options, &mut warnings);
    for slot in slots {
        let (stage, hook) = match slot {
            Slot::Other(hook) => ("createContainer", hook),
            Slot::Pass(actions) => match pass_hook(config, options, actions, alone)? {
                Some(hook) if options.restoring => ("createRuntime", hook),
                Some(hook) => ("createContainer", hook),
                None => continue,
            },
        };
        match &mut hooks[stage] {
            Value::Array(listed) => listed.push(hook),
            absent => *absent = json!([hook]),
        }
    }
    let changed = hooks != config["hooks"] || mounts_before != list(&config["mounts"]).len();
    config["hooks"] = hooks;
    Ok(Folded { changed, warnings })
}

enum Fate {
    Native(Action),
    Kept,
    Dropped,
}

fn sort_out(
    hook: &mut Value,
    options: &FoldOptions,
    warnings: &mut Vec<String>,
) -> Result<Fate, Error> {
    let Some(command) = Command::of(hook) else {
        return Ok(Fate::Kept);
    };
    let name = command.name;
    if name == "noop"
        || options
            .disabled
            .iter()
            .any(|disabled| disabled == name || disabled == "all")
    {
        return Ok(Fate::Dropped);
    }
    let program = text(&hook["path"]);
    match command.action() {
        Ok(Some(action)) => return Ok(Fate::Native(action)),
        // A later toolkit's hook, or a later option of a known one.
        Ok(None) | Err(Error::UnknownOption { .. }) if host::is_executable(program) => {}
        Ok(None) => {
            warnings.push(format!(
                "skipped the unknown NVIDIA hook {name:?}, because {program:?} is not there to run it"
            ));
            return Ok(Fate::Dropped);
        }
        Err(error) => return Err(error),
    }
    if list(&hook["env"]).is_empty() {
        hook["env"] = json!(ENVIRONMENT);
    }
    Ok(Fate::Kept)
}

/// The hook that carries out `actions`, unless they come to nothing on this host.
fn pass_hook(
    config: &mut Value,
    options: &FoldOptions,
    actions: Vec<Action>,
    alone: bool,
) -> Result<Option<Value>, Error> {
    let mut plan = PassInput {
        bundle: options.bundle.to_owned(),
        root: options
            .bundle
            .join(config["root"]["path"].as_str().ok_or(Error::NoRoot)?),
        reuse_cache: options.shortcuts,
        restoring: options.restoring,
        ..PassInput::default()
    };
    for action in actions {
        match action {
            Action::FreezeDeviceNodes => plan.params = host::frozen_params(options.bundle)?,
            Action::Step(step) => add_step(&mut plan.steps, step),
        }
    }
    if plan.steps.is_empty() && plan.params.is_none() {
        return Ok(None);
    }

    let mut program = options.program.to_owned();
    let user_namespace = namespace(config, "user").is_some();
    if options.restoring {
        plan.mounts = mounts::view_for_restore(config);
        adapt_to_restore(&mut plan.steps, config);
    } else if user_namespace {
        warnings::open_to_user_namespace(options.bundle)?;
        program = host::program_for_user_namespace(options.program, options.bundle)?;
    } else if options.shortcuts && alone {
        plan.mounts = mounts::take_over(config, options);
    }

    plan.read_only = mounts::read_only_sources(config);

    let mut arguments = vec!["cdi-shim-hooks".to_owned(), SUBCOMMAND.to_owned()];
    arguments.extend(plan.to_arguments()?);
    let program = serde_json::to_value(program)?;
    Ok(Some(
        json!({"path": program, "args": arguments, "env": ENVIRONMENT, "timeout": TIMEOUT_SECONDS}),
    ))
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

/// CRIU brings back `/dev` with its content, and only after the pass.
fn adapt_to_restore(steps: &mut [Step], config: &Value) {
    let in_dev = |path: &PathBuf| Path::new("/").join(path).starts_with("/dev");
    for step in steps {
        match step {
            Step::CreateSymlinks(links) => links.retain(|(_, link)| !in_dev(link)),
            Step::Chmod { paths, .. } => paths.retain(|path| !in_dev(path)),
            Step::UpdateApplicationProfile(minors) => {
                let gpus = list(&config["linux"]["devices"]).iter().filter(|device| {
                    let name = text(&device["path"]).strip_prefix("/dev/");
                    name.is_some_and(|name| crate::input::is_gpu_node(name.as_bytes()))
                });
                *minors = Some(
                    gpus.map(|device| device["minor"].as_u64().unwrap_or(0))
                        .collect(),
                );
            }
            Step::EnableCudaCompat(_) | Step::UpdateLdcache(_) => {}
        }
    }
}

/// The plans of the passes in a folded spec.
pub fn plans(config: &Value) -> impl Iterator<Item = Result<PassInput, Error>> {
    let hooks = STAGES
        .iter()
        .flat_map(|stage| list(&config["hooks"][stage]));
    hooks
        .filter(|hook| hook["args"][1] == SUBCOMMAND)
        .map(|hook| {
            PassInput::from_arguments(
                list(&hook["args"])
                    .iter()
                    .skip(2)
                    .map(|argument| text(argument).to_owned()),
            )
        })
}

fn is_legacy(hook: &Value) -> bool {
    LEGACY_PROGRAMS.contains(&program_name(hook))
}

fn program_name(hook: &Value) -> &str {
    text(&hook["path"]).rsplit('/').next().unwrap_or_default()
}

fn namespace<'a>(config: &'a Value, kind: &str) -> Option<&'a Value> {
    list(&config["linux"]["namespaces"])
        .iter()
        .find(|namespace| namespace["type"] == kind)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
