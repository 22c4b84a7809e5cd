//! Tells the OCI runtimes whose insides we know from all others.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Runtime {
    /// runc 1.1 to 1.5.
    KnownRunc,
    /// With its major and minor version.
    Crun(u32, u32),
    /// Scripts too: what they do around runc must not be skipped.
    #[default]
    Other,
}

impl Runtime {
    /// From the first line that the runtime prints for `--version`.
    pub fn from_version_line(line: &str) -> Self {
        let version = |prefix| {
            let mut numbers = line.strip_prefix(prefix)?.split(['.', '-', '+', '~']);
            let mut next = || numbers.next()?.trim().parse().ok();
            next().zip(next())
        };
        match (version("runc version "), version("crun version ")) {
            (Some((1, 1..=5)), _) => Self::KnownRunc,
            (_, Some((major, minor))) => Self::Crun(major, minor),
            _ => Self::Other,
        }
    }

    pub fn is_crun(self) -> bool {
        matches!(self, Self::Crun(..))
    }
}

impl fmt::Display for Runtime {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::KnownRunc => formatter.write_str("runc"),
            Self::Crun(major, minor) => write!(formatter, "crun {major}.{minor}"),
            Self::Other => formatter.write_str("the runtime"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_versions_that_we_have_read_are_known() {
        for (line, runtime) in [
            ("runc version 1.1.5+ds1", Runtime::KnownRunc),
            ("runc version 1.5.0-rc.1", Runtime::KnownRunc),
            ("runc version 1.0.3", Runtime::Other),
            ("runc version 1.10.0", Runtime::Other),
            ("runc version 2.1.0", Runtime::Other),
            ("crun version 1.27", Runtime::Crun(1, 27)),
            ("crun version 1.8.1", Runtime::Crun(1, 8)),
            ("crun version 1.21-dirty", Runtime::Crun(1, 21)),
            ("crun version UNKNOWN", Runtime::Other),
            ("NVIDIA Container Runtime version 1.20.0", Runtime::Other),
        ] {
            assert_eq!(Runtime::from_version_line(line), runtime, "{line}");
        }
    }
}
