//! The pass's input, carried in the hook's arguments.
//!
//! This is a stored format: after an upgrade, a running shim starts the new binary. A new field
//! needs a default, and any other change needs a new version that is read beside this one.

mod driver;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use self::driver::{PARAMS_PATH, is_gpu_node, only_graphics_needs};

/// The hooks that the pass carries out.
pub const HOOK_NAMES: [&str; 6] = [
    "chmod",
    "create-symlinks",
    "disable-device-node-modification",
    "enable-cuda-compat",
    "update-application-profile",
    "update-ldcache",
];
const VERSION: &str = "v1";
/// Linux refuses a single argument of 128 KiB, and a character takes up to four bytes.
const CHARACTERS_PER_ARGUMENT: usize = 30_000;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the input of the hook pass is unusable: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error("the input of the hook pass has version {0:?}, which only a later release reads")]
    Version(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PassInput {
    pub bundle: PathBuf,
    pub root: PathBuf,
    /// Take the image's linker cache at its word where the directory listing agrees with it.
    pub reuse_cache: bool,
    /// The pass runs outside the container, before CRIU restores it.
    pub restoring: bool,
    pub mounts: Vec<Bind>,
    /// Device and inode of the sources of the read-only mounts that the runtime makes.
    pub read_only: Vec<(u64, u64)>,
    /// The same for all writable bind mounts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub writable: Vec<(u64, u64)>,
    /// The host file to show as the driver's parameters.
    pub params: Option<PathBuf>,
    pub steps: Vec<Step>,
    /// The driver's files in the folders of `update-ldcache`, or whole folders of them. They win
    /// over any copy in the image.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub libraries: Vec<PathBuf>,
    /// The runtime may have made the root read-only already, and the steps may write all the same.
    #[serde(skip_serializing_if = "is_false")]
    pub reopen_root: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bind {
    pub source: PathBuf,
    pub destination: PathBuf,
    #[serde(default, skip_serializing_if = "is_false")]
    pub recursive: bool,
    /// The `MS_*` restrictions that replace the source's own; zero keeps the source's.
    #[serde(default)]
    pub restrictions: u64,
    #[serde(default, skip_serializing_if = "is_false")]
    pub private: bool,
    /// Failure is worth a warning only.
    #[serde(default, skip_serializing_if = "is_false")]
    pub optional: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    /// Pairs of target and link.
    CreateSymlinks(Vec<(PathBuf, PathBuf)>),
    EnableCudaCompat(Compat),
    UpdateLdcache(Vec<PathBuf>),
    /// The GPUs' minor numbers, where the container's `/dev` is not there to be listed.
    UpdateApplicationProfile(Option<Vec<u64>>),
    Chmod {
        mode: u32,
        paths: Vec<PathBuf>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Compat {
    pub host_driver: String,
    pub host_cuda: String,
    pub directory: PathBuf,
}

fn is_false(value: &bool) -> bool {
    !value
}

impl Bind {
    /// How the pass's warning begins if it cannot make this mount.
    pub fn failure(&self) -> String {
        format!("cannot mount {:?} at {:?}", self.source, self.destination)
    }
}

impl Step {
    /// The name of the hook that it stands for.
    pub fn name(&self) -> &'static str {
        match self {
            Self::CreateSymlinks(_) => "create-symlinks",
            Self::EnableCudaCompat(_) => "enable-cuda-compat",
            Self::UpdateLdcache(_) => "update-ldcache",
            Self::UpdateApplicationProfile(_) => "update-application-profile",
            Self::Chmod { .. } => "chmod",
        }
    }
}

impl PassInput {
    /// The names of the hooks that it stands for, in the order in which they are carried out.
    pub fn hook_names(&self) -> Vec<&'static str> {
        let cover = self
            .params
            .iter()
            .map(|_| "disable-device-node-modification");
        let mut names: Vec<_> = cover.chain(self.steps.iter().map(Step::name)).collect();
        names.dedup();
        names
    }

    /// The arguments that follow the subcommand: the version, then the input as JSON in pieces.
    pub fn to_arguments(&self) -> Result<Vec<String>, Error> {
        let text = serde_json::to_string(self)?;
        let mut arguments = vec![VERSION.to_owned()];
        let mut rest = text.as_str();
        while let Some((end, _)) = rest.char_indices().nth(CHARACTERS_PER_ARGUMENT) {
            arguments.push(rest[..end].to_owned());
            rest = &rest[end..];
        }
        arguments.push(rest.to_owned());
        Ok(arguments)
    }

    pub fn from_arguments(mut arguments: impl Iterator<Item = String>) -> Result<Self, Error> {
        match arguments.next().unwrap_or_default() {
            version if version == VERSION => {
                Ok(serde_json::from_str(&String::from_iter(arguments))?)
            }
            version => Err(Error::Version(version)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(arguments: &[&str]) -> Result<PassInput, Error> {
        PassInput::from_arguments(arguments.iter().map(|&argument| argument.to_owned()))
    }

    /// Shims that are already running write this text, so it must never be edited to fit the code.
    #[test]
    fn version_one_stays_readable() {
        let text = r#"{"bundle":"/b","root":"/b/rootfs","reuse_cache":true,"restoring":false,
            "mounts":[{"source":"/s","destination":"/d","recursive":true,"restrictions":7,
            "private":true,"optional":true}],"read_only":[[8,2]],"params":"/b/p","steps":[
            {"create-symlinks":[["a","/b"]]},
            {"enable-cuda-compat":{"host_driver":"550.1","host_cuda":"","directory":"/c"}},
            {"update-ldcache":["/l"]},{"update-application-profile":null},
            {"chmod":{"mode":493,"paths":["/dev/dri"]}}]}"#;
        let plan = read(&["v1", text]).unwrap();
        let stored: serde_json::Value = serde_json::from_str(text).unwrap();
        assert_eq!(serde_json::to_value(&plan).unwrap(), stored);
    }

    #[test]
    fn a_later_version_is_refused() {
        assert!(
            read(&["v2", "{}"])
                .unwrap_err()
                .to_string()
                .contains("\"v2\"")
        );
    }

    #[test]
    fn a_long_plan_is_split_below_the_kernels_limit() {
        let folders = vec![PathBuf::from("/𝄞𝄞𝄞𝄞𝄞𝄞𝄞𝄞𝄞"); 20_000];
        let plan = PassInput {
            steps: vec![Step::UpdateLdcache(folders)],
            ..PassInput::default()
        };
        let arguments = plan.to_arguments().unwrap();
        assert!(arguments.iter().all(|argument| argument.len() < 128 << 10));
        assert_eq!(
            PassInput::from_arguments(arguments.into_iter()).unwrap(),
            plan
        );
    }
}
