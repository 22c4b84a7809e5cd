//! The nodes and pods that rows are measured on.

use std::sync::LazyLock;

use testnode::{Driver, Image, Layer, images};

use Setup::*;

/// As many as [`Image::many_libraries`] has.
const UNLISTED_LIBRARIES: u32 = 500;

/// What a node has. Setups of one kind share a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NodeKind {
    Mokka,
    Generated,
    Crun,
    Cgroupfs,
    Jit,
}

impl NodeKind {
    pub fn driver(self) -> Driver {
        match self {
            Self::Generated => Driver::Generated,
            Self::Jit => Driver::Packaged,
            _ => Driver::Mokka,
        }
    }
}

/// Each differs from `Mokka` only in what its title says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Setup {
    /// Mokka's spec, runc, the node's network, and one unconfined container with one GPU.
    Mokka,
    Generated,
    Hardened,
    Unlisted,
    Seccomp,
    Crun,
    Cni,
    Cgroupfs,
    NoGpu,
    Sidecars,
    Volumes,
    Jit,
}

impl Setup {
    pub fn title(self) -> &'static str {
        match self {
            Mokka => "Mokka's spec",
            Generated => "generated spec, 500 libraries",
            Hardened => "generated spec, seccomp, read-only root",
            Unlisted => "generated spec, 500 unlisted libraries",
            Seccomp => "Mokka's spec, seccomp",
            Crun => "Mokka's spec, both over crun",
            Cni => "Mokka's spec, CNI",
            Cgroupfs => "Mokka's spec, cgroupfs",
            NoGpu => "no GPU",
            Sidecars => "Mokka's spec, 10 containers",
            Volumes => "Mokka's spec, 200 volumes",
            Jit => "discovered driver, toolkit in jit-cdi mode",
        }
    }

    pub fn node(self) -> NodeKind {
        match self {
            Generated | Hardened | Unlisted => NodeKind::Generated,
            Crun => NodeKind::Crun,
            Cgroupfs => NodeKind::Cgroupfs,
            Jit => NodeKind::Jit,
            _ => NodeKind::Mokka,
        }
    }

    pub fn image(self) -> Image {
        static UNLISTED: LazyLock<Image> = LazyLock::new(with_unlisted_libraries);
        match self {
            Generated | Hardened => Image::many_libraries(),
            Unlisted => UNLISTED.clone(),
            _ => Image::debian(),
        }
    }

    /// Whether the containers run under `RuntimeDefault`. The sandbox always does.
    pub fn has_seccomp(self) -> bool {
        matches!(self, Seccomp | Hardened)
    }

    /// How many containers with no GPU follow the first.
    pub fn sidecars(self) -> u32 {
        if self == Sidecars { 9 } else { 0 }
    }

    pub fn volumes(self) -> u32 {
        if self == Volumes { 200 } else { 0 }
    }
}

/// An image whose build copied libraries in, and did not run `ldconfig` afterwards.
fn with_unlisted_libraries() -> Image {
    let layer = (0..UNLISTED_LIBRARIES).fold(Layer::new(), |layer, number| {
        let soname = format!("libunlisted{number}.so.1");
        let path = format!("{}/{soname}", images::multiarch());
        layer
            .file(&format!("{path}.0"), images::library(&soname))
            .symlink(&path, &format!("{soname}.0"))
    });
    Image::debian().named("unlisted").layer(layer)
}
