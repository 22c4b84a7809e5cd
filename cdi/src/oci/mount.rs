//! One entry of a config's `mounts`.

use serde_json::Value;

use super::json::{strings, text};
use crate::files::components;
use crate::spec::is_bind;

/// An absent or malformed field reads as empty.
#[derive(Clone, Copy, Debug)]
pub struct MountView<'a>(pub(crate) &'a Value);

impl<'a> MountView<'a> {
    pub fn source(self) -> &'a str {
        self.text("source")
    }

    pub fn destination(self) -> &'a str {
        self.text("destination")
    }

    pub fn mount_type(self) -> &'a str {
        self.text("type")
    }

    pub fn options(self) -> impl DoubleEndedIterator<Item = &'a str> {
        strings(&self.0["options"])
    }

    pub fn is_bind(self) -> bool {
        is_bind(self.mount_type(), self.options())
    }

    pub fn is_read_only(self) -> bool {
        let last = self
            .options()
            .rfind(|it| matches!(*it, "ro" | "rro" | "rw"));
        last.is_some_and(|last| last != "rw")
    }

    /// The components of the destination.
    pub(crate) fn target(self) -> Vec<&'a str> {
        components(self.destination())
    }

    /// Under a shared root, a bind is the host's peer unless it says otherwise.
    pub(crate) fn stays_shared(self) -> bool {
        self.is_bind() && matches!(propagation(self.options()), None | Some("shared"))
    }

    fn text(self, field: &str) -> &'a str {
        text(&self.0[field])
    }
}

/// The option that decides a mount's propagation, without its `r`.
pub(crate) fn propagation<'a>(options: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let kinds = options.map(|option| option.strip_prefix('r').unwrap_or(option));
    kinds
        .filter(|kind| matches!(*kind, "shared" | "slave" | "private" | "unbindable"))
        .last()
}
/// In nearly every image `/var/run` is a link to `/run`.
pub(crate) fn under_run<'a>(path: &'a [&'a str]) -> &'a [&'a str] {
    match path {
        ["var", "run", ..] => &path[1..],
        _ => path,
    }
}
