//! One entry of a config's `mounts`.

use serde_json::Value;

use super::json::strings;
use crate::files::components;
use crate::spec::is_bind;

/// An absent or malformed field reads as empty.
#[derive(Clone, Copy, Debug)]
pub struct MountView<'a>(pub(super) &'a Value);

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

    /// The components of the destination.
    pub(crate) fn target(self) -> Vec<&'a str> {
        components(self.destination())
    }

    /// Under a shared root, a bind is the host's peer unless it says otherwise.
    pub(crate) fn stays_shared(self) -> bool {
        self.is_bind() && matches!(propagation(self.options()), None | Some("shared"))
    }

    fn text(self, field: &str) -> &'a str {
        self.0[field].as_str().unwrap_or_default()
    }
}

/// The option that decides a mount's propagation, without its `r`.
pub(crate) fn propagation<'a>(options: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let kinds = options.map(|option| option.strip_prefix('r').unwrap_or(option));
    kinds
        .filter(|kind| matches!(*kind, "shared" | "slave" | "private" | "unbindable"))
        .last()
}
