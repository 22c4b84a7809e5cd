//! The mounts and hooks that a container ends up with, and who carries out each.

use std::fmt;
use std::path::{Path, PathBuf};

use hooks::input::PassInput;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Error;
use crate::files::STANDARD_PATH;
use crate::oci::{MountView, OciConfig, Runtime, bundle, items, strings, text};
use crate::spec::STAGES;

/// For a volume that never answers, or a sibling container that stops the pass with a signal.
const PASS_TIMEOUT_SECONDS: u64 = 60;

/// How the container is going to be made.
#[derive(Clone, Copy, Debug)]
pub struct Launch<'a> {
    pub runtime: Runtime,
    pub bundle: &'a Path,
    /// The shim's binary, which the runtime starts as the pass.
    pub program: &'a Path,
    /// Whether the container comes from a checkpoint, for which runc runs no `createContainer` hook.
    pub restoring: bool,
    /// Whether containerd hands over a root that nobody may write, such as a snapshot's view.
    pub read_only_snapshot: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Layout {
    pub runtime: Runtime,
    /// NVIDIA's device nodes that containerd or an NRI plugin had put in the config.
    pub injected_nodes: Vec<Value>,
    /// The config's `mounts`. Those of the pass follow them.
    pub(super) runtime_mounts: Vec<Value>,
    /// In the order in which they run.
    pub hooks: Vec<PlannedHook>,
    /// Whether an NVIDIA hook was replaced or changed.
    pub(super) rewrites_hooks: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", tag = "kind")]
pub enum PlannedHook {
    /// The runtime runs this hook as the config has it.
    Program { stage: String, hook: Value },
    /// The pass, in the place of a run of NVIDIA's hooks.
    Pass {
        stage: String,
        program: PathBuf,
        input: PassInput,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PlannedMount<'a> {
    pub source: &'a Path,
    pub destination: &'a Path,
    pub made_by: Maker,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Maker {
    Runtime,
    Pass,
}

/// A node, mount or hook that a spec or the config lists, and the container does not get.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeftOut {
    pub what: String,
    pub why: String,
    /// The settings ask for it, or it is always done, so it is worth no warning.
    pub routine: bool,
}

impl Launch<'static> {
    /// A new container under runc, for tools that only look.
    pub fn imagined() -> Self {
        Self {
            runtime: Runtime::KnownRunc,
            bundle: Path::new("/"),
            program: Path::new("/"),
            restoring: false,
            read_only_snapshot: false,
        }
    }
}

impl Launch<'_> {
    pub(super) fn root(&self, config: &OciConfig) -> PathBuf {
        let path = config.json()["root"]["path"].as_str();
        self.bundle.join(path.unwrap_or(bundle::ROOTFS))
    }
}

impl Layout {
    pub fn passes(&self) -> impl Iterator<Item = &PassInput> {
        self.hooks.iter().filter_map(|hook| match hook {
            PlannedHook::Pass { input, .. } => Some(input),
            PlannedHook::Program { .. } => None,
        })
    }

    /// Every mount of the container, in the order in which they are made.
    pub fn mounts(&self) -> impl Iterator<Item = PlannedMount<'_>> {
        let by_runtime = self.runtime_mounts.iter().map(|mount| PlannedMount {
            source: Path::new(MountView(mount).source()),
            destination: Path::new(MountView(mount).destination()),
            made_by: Maker::Runtime,
        });
        // Before a restore the pass makes mounts for itself alone.
        let passes = self.passes().filter(|input| !input.restoring);
        by_runtime.chain(
            passes
                .flat_map(|input| &input.mounts)
                .map(|bind| PlannedMount {
                    source: &bind.source,
                    destination: &bind.destination,
                    made_by: Maker::Pass,
                }),
        )
    }

    pub(super) fn apply(&self, config: &mut OciConfig) -> Result<(), Error> {
        config.set_mounts(self.runtime_mounts.clone())?;
        let hooks = self.hooks.iter().map(PlannedHook::to_oci);
        config.set_hooks(hooks.collect::<Result<_, _>>()?)
    }

    /// The layout that was applied to this config.
    pub(super) fn of_applied(config: &OciConfig) -> Result<Self, hooks::input::Error> {
        let staged = |stage| {
            config
                .hooks(stage)
                .iter()
                .map(move |hook| PlannedHook::from_oci(stage, hook))
        };
        Ok(Self {
            runtime_mounts: items(&config.json()["mounts"]).to_vec(),
            hooks: STAGES
                .into_iter()
                .flat_map(staged)
                .collect::<Result<_, _>>()?,
            ..Self::default()
        })
    }
}

impl PlannedHook {
    fn to_oci(&self) -> Result<(&str, Value), Error> {
        let (stage, program, input) = match self {
            Self::Program { stage, hook } => return Ok((stage, hook.clone())),
            Self::Pass {
                stage,
                program,
                input,
            } => (stage, program, input),
        };
        let mut arguments = vec!["cdi-shim-hooks".to_owned(), hooks::SUBCOMMAND.to_owned()];
        arguments.extend(
            input
                .to_arguments()
                .map_err(|it| Error::Config(it.to_string()))?,
        );
        let hook = json!({
            "path": program.to_string_lossy(),
            "args": arguments,
            "env": hook_environment(),
            "timeout": PASS_TIMEOUT_SECONDS,
        });
        Ok((stage, hook))
    }

    fn from_oci(stage: &str, hook: &Value) -> Result<Self, hooks::input::Error> {
        let stage = stage.to_owned();
        let mut arguments = strings(&hook["args"]).skip(1);
        if arguments.next() != Some(hooks::SUBCOMMAND) {
            return Ok(Self::Program {
                stage,
                hook: hook.clone(),
            });
        }
        Ok(Self::Pass {
            stage,
            program: text(&hook["path"]).into(),
            input: PassInput::from_arguments(arguments.map(String::from))?,
        })
    }
}

impl fmt::Display for PlannedHook {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Program { stage, hook } => write!(formatter, "{stage}: {}", command_line(hook)),
            Self::Pass { stage, input, .. } => {
                write!(
                    formatter,
                    "{stage}: the pass, for {}",
                    input.hook_names().join(", ")
                )
            }
        }
    }
}

impl LeftOut {
    pub(super) fn new(what: impl Into<String>, why: impl Into<String>) -> Self {
        Self {
            what: what.into(),
            why: why.into(),
            routine: false,
        }
    }

    pub(super) fn routinely(what: impl Into<String>, why: &str) -> Self {
        Self {
            routine: true,
            ..Self::new(what, why)
        }
    }
}

impl fmt::Display for LeftOut {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}: {}", self.what, self.why)
    }
}

/// Never empty: runc gives a hook without an environment the container's, `LD_PRELOAD` included.
pub(super) fn hook_environment() -> Vec<String> {
    vec![format!("PATH={STANDARD_PATH}")]
}

fn command_line(hook: &Value) -> String {
    let words = [text(&hook["path"])]
        .into_iter()
        .chain(strings(&hook["args"]).skip(1));
    Vec::from_iter(words).join(" ")
}

/// Whether a path is plain text to CRIU's option parser. An image's links can choose the path.
pub(super) fn criu_can_name(path: &Path) -> bool {
    let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-+@,=~:".contains(byte);
    path.as_os_str().as_encoded_bytes().iter().all(plain)
}
