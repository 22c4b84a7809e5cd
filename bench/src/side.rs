//! The ways to run containers that are compared.

use clap::ValueEnum;
use serde::Serialize;

use Side::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Side {
    /// cdi-shim with its default settings
    #[value(skip)]
    Ours,
    /// cdi-shim with `shortcuts = false`
    NoShortcuts,
    /// The build of cdi-shim that --other-build names
    #[value(skip)]
    OtherBuild,
    /// The stock shim and nvidia-container-runtime
    Toolkit,
    /// The stock shim, with containerd applying the CDI spec and the toolkit's hooks running
    #[value(skip)]
    ContainerdCdi,
    /// The same over crun, whichever runtime the other sides have
    #[value(skip)]
    ContainerdCdiOverCrun,
    /// The stock shim, which gives no GPU
    Stock,
}

impl Side {
    pub fn title(self) -> &'static str {
        match self {
            Ours => "cdi-shim",
            NoShortcuts => "shortcuts off",
            OtherBuild => "other build",
            Toolkit => "toolkit",
            ContainerdCdi => "containerd's CDI",
            ContainerdCdiOverCrun => "containerd's CDI over crun",
            Stock => "stock shim",
        }
    }

    /// The CRI handler of its pods.
    pub fn handler(self) -> &'static str {
        match self {
            Ours | NoShortcuts => "nvidia",
            OtherBuild => "other-build",
            Toolkit => "toolkit",
            ContainerdCdiOverCrun => "crun",
            ContainerdCdi | Stock => "runc",
        }
    }

    pub fn is_containerd_cdi(self) -> bool {
        matches!(self, ContainerdCdi | ContainerdCdiOverCrun)
    }

    pub fn needs_toolkit(self) -> bool {
        self == Toolkit || self.is_containerd_cdi()
    }
}
