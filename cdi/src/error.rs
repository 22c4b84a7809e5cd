use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

/// Why a container cannot have its devices. `Display` gives the whole message for its owner.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot {action} {}: {cause}", path.display())]
    File {
        action: &'static str,
        path: PathBuf,
        cause: String,
    },
    #[error("bad settings in {}: {cause}", path.display())]
    Settings { path: PathBuf, cause: String },
    #[error("cannot edit the container's config.json: {0}")]
    Config(String),
    /// The request is malformed, or the settings rule it out.
    #[error("{0}")]
    Request(String),
    /// No spec defines a requested device, or two disagree about it.
    #[error("{0}")]
    Unresolved(String),
    #[error(
        "CDI spec {} no longer matches this host: {entry} needs {cause}; \
         write the spec again ({fix}) or restore that path",
        spec.display()
    )]
    Stale {
        spec: PathBuf,
        entry: String,
        cause: String,
        fix: &'static str,
    },
    #[error(
        "CDI spec {} gives the container {gpu} but not /dev/nvidiactl, without which no GPU can be \
         used; the file may be cut short, so write it again ({fix})",
        spec.display()
    )]
    Incomplete {
        spec: PathBuf,
        gpu: String,
        fix: &'static str,
    },
    #[error(
        "CDI spec {} is still being written; let its writer finish and close it, or have it write \
         another file and rename that",
        .0.display()
    )]
    Unfinished(PathBuf),
    /// The allocation guard said no.
    #[error("{0}")]
    Refused(String),
    #[error("cannot generate the CDI spec of the NVIDIA driver: {0}")]
    Generate(String),
    #[error("{failure}; then {generation}")]
    NotRepaired {
        failure: Box<Error>,
        generation: Box<Error>,
    },
    #[error("NVIDIA hook {hook:?}: {problem}; correct the CDI spec or generate it again")]
    HookArguments { hook: String, problem: String },
    #[error(
        "NVIDIA hook {hook:?} has the unknown option {option:?}, and {program:?} is not there to \
         run it; install that program or switch the hook off"
    )]
    UnknownHookOption {
        hook: String,
        option: String,
        program: String,
    },
    #[error(
        "a container in a user namespace cannot execute {program:?}, because {closed:?} is closed \
         to other users; run chmod o+x on it, or install the shim in /usr/local/bin"
    )]
    ProgramOutOfReach { program: PathBuf, closed: PathBuf },
    #[error("CRIU cannot be told of the mount at {0:?}, because of a character in that path")]
    CriuPath(PathBuf),
    #[error("the create was cancelled while it waited for a CDI spec")]
    Cancelled,
    #[error("found none of the low-level runtimes {0:?}; install runc or set `runtimes`")]
    NoRuntime(Vec<String>),
}

impl Error {
    pub(crate) fn file(action: &'static str, path: &Path, cause: impl Display) -> Self {
        Self::File {
            action,
            path: path.to_owned(),
            cause: cause.to_string(),
        }
    }
}

/// Quotes text from a container or a file, cut short so that it cannot swamp a message.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(120) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// Quotes a line by its one-based number, which shows any invisible character in it.
pub(crate) fn quoted_line(text: &str, line: usize) -> String {
    let content = text.lines().nth(line.saturating_sub(1));
    quoted(content.unwrap_or_default().trim_matches(' '))
}

/// Joins the first `limit` items with commas, and counts the rest.
pub(crate) fn listed(items: impl IntoIterator<Item = impl Display>, limit: usize) -> String {
    use fmt::Write;
    let mut items = items.into_iter();
    let mut text = String::new();
    for (index, item) in items.by_ref().take(limit).enumerate() {
        let separator = if index == 0 { "" } else { ", " };
        let _ = write!(text, "{separator}{item}");
    }
    match items.count() {
        0 => text,
        rest => format!("{text} and {rest} more"),
    }
}

/// The one-based line on which a byte offset falls.
pub(crate) fn line_at(text: &str, offset: usize) -> usize {
    let before = text.bytes().take(offset);
    before.filter(|&byte| byte == b'\n').count() + 1
}
