use std::io;
use std::path::{Path, PathBuf};

/// Why a container's hooks could not be folded, or its checkpoint prepared.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("NVIDIA hook {hook:?}: {problem}; correct the CDI spec or generate it again")]
    Arguments { hook: String, problem: String },
    #[error(
        "NVIDIA hook {hook:?} has the unknown option {option:?}, and {program:?} is not there to \
         run it; install that program or switch the hook off"
    )]
    UnknownOption {
        hook: String,
        option: String,
        program: String,
    },
    #[error("the OCI spec has NVIDIA hooks but no \"root.path\"")]
    NoRoot,
    #[error(
        "a container in a user namespace cannot execute {program:?}, because {closed:?} is closed \
         to other users; run chmod o+x on it, or install the shim in /usr/local/bin"
    )]
    ProgramOutOfReach { program: PathBuf, closed: PathBuf },
    #[error("the plan for the hook pass is unusable: {0}")]
    Plan(#[from] serde_json::Error),
    #[error("the plan for the hook pass has version {0:?}, which only a later release reads")]
    PlanVersion(String),
    #[error("CRIU cannot be told of the mount at {0:?}, because of a character in that path")]
    CriuPath(PathBuf),
    #[error("cannot {action} {path:?}: {cause}")]
    Io {
        action: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
}

impl Error {
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io {
            action,
            path: path.to_owned(),
            cause,
        }
    }
}
