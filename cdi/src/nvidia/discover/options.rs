//! What steers discovery: our settings, and the file that steers the toolkit's refresh service.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use crate::error::quoted;
use crate::nvidia::hook::{HOOK_PROGRAM, SHIM_PROGRAM};
use crate::{Error, STANDARD_PATH, Settings, files};

pub(crate) const ENVIRONMENT_FILE: &str = "etc/nvidia-container-toolkit/nvidia-cdi-refresh.env";

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Options {
    /// The folder that stands for `/`. It holds procfs and sysfs too.
    pub machine: PathBuf,
    pub driver_root: Option<PathBuf>,
    pub dev_root: Option<PathBuf>,
    pub hook_path: PathBuf,
    pub output: Option<PathBuf>,
    pub features: Vec<String>,
    /// All that the refresh service's file sets.
    pub variables: BTreeMap<String, String>,
}

impl Options {
    pub fn of(settings: &Settings) -> Result<Self, Error> {
        let path = settings.machine_root.join(ENVIRONMENT_FILE);
        let bad = |cause| Error::Settings {
            path: path.clone(),
            cause,
        };
        let bytes = files::read_if_present(&path).map_err(|error| bad(error.to_string()))?;
        let variables = parse_environment(&files::text(&bytes.unwrap_or_default()));
        let absolute = |name: &str| match variables.get(name).filter(|it| !it.is_empty()) {
            Some(value) if !value.starts_with('/') => Err(bad(format!(
                "{name} is {}, but must be an absolute path",
                quoted(value)
            ))),
            value => Ok(value.map(PathBuf::from)),
        };
        let mut options = Self {
            machine: settings.machine_root.clone(),
            driver_root: (settings.driver_root.clone()).or(absolute("NVIDIA_CTK_DRIVER_ROOT")?),
            dev_root: absolute("NVIDIA_CTK_DEV_ROOT")?,
            hook_path: absolute("NVIDIA_CTK_CDI_HOOK_PATH")?
                .unwrap_or_else(|| hook_program(&settings.machine_root)),
            output: absolute("NVIDIA_CTK_CDI_OUTPUT_FILE_PATH")?,
            features: settings.generator_features.clone(),
            variables,
        };
        let features = Vec::from_iter(options.list("FEATURE_FLAGS").map(String::from));
        options.features.extend(features);
        Ok(options)
    }

    /// The items of one of the variables that are named for a flag of `nvidia-ctk cdi generate`.
    pub fn list(&self, flag: &str) -> impl Iterator<Item = &str> + use<'_> {
        let value = self
            .variables
            .get(&format!("NVIDIA_CTK_CDI_GENERATE_{flag}"));
        let items = value.into_iter().flat_map(|value| value.split(','));
        items.map(str::trim).filter(|item| !item.is_empty())
    }

    pub fn has_feature(&self, name: &str) -> bool {
        self.features.iter().any(|feature| feature == name)
    }

    pub fn wants_hook(&self, name: &str) -> bool {
        let disabled = self
            .list("DISABLED_HOOKS")
            .any(|it| it == name || it == "all");
        !disabled || self.list("ENABLED_HOOKS").any(|it| it == name)
    }

    /// Where an absolute path of the machine is.
    pub fn on_machine(&self, path: impl AsRef<Path>) -> PathBuf {
        under(&self.machine, path.as_ref())
    }
}

/// The program that other readers of the spec run for its hooks: the toolkit's, or else the shim.
fn hook_program(machine: &Path) -> PathBuf {
    let places = |name| env::split_paths(STANDARD_PATH).map(move |it| it.join(name));
    let mut places = places(HOOK_PROGRAM).chain(places(SHIM_PROGRAM));
    let found = places.find(|path| under(machine, path).is_file());
    // `install` drafts the spec before it copies the shim.
    found.unwrap_or_else(|| Path::new("/usr/local/bin").join(SHIM_PROGRAM))
}

/// The folders of our own `PATH`, and then the usual ones.
pub(crate) fn program_folders() -> impl Iterator<Item = PathBuf> {
    let own = Vec::from_iter(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    own.into_iter()
        .filter(|it| it.is_absolute())
        .chain(env::split_paths(STANDARD_PATH))
}

pub(crate) fn under(root: &Path, path: &Path) -> PathBuf {
    let inside = path.strip_prefix("/").unwrap_or(path);
    root.components().chain(inside.components()).collect()
}

/// Reads a systemd `EnvironmentFile`. As there, a line that is no assignment is passed over.
pub(super) fn parse_environment(text: &str) -> BTreeMap<String, String> {
    let lines = text.lines().map(str::trim);
    let lines = Vec::from_iter(lines.filter(|line| !line.starts_with(['#', ';'])));
    let assignment = |line: &str| {
        let (name, value) = line.split_once('=')?;
        let (name, value) = (name.trim(), value.trim());
        let unquoted = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
        let value = unquoted('"').or(unquoted('\'')).unwrap_or(value);
        let is_name = name
            .bytes()
            .all(|it| it.is_ascii_alphanumeric() || it == b'_');
        (is_name && !name.is_empty()).then(|| (name.into(), value.into()))
    };
    let joined = lines.join("\n").replace("\\\n", "");
    joined.lines().filter_map(assignment).collect()
}
