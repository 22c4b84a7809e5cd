//! musl's loader, which has no cache but a list of directories.

use std::env::consts::ARCH;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Request;
use super::conf::{MAX_SIZE, as_path, one_a_line};
use crate::root::Root;

/// What musl searches as long as it has no path file.
const DEFAULTS: &[u8] = b"/lib:/usr/local/lib:/usr/lib";

pub struct Musl {
    /// What the image's loader searches now.
    present: Vec<PathBuf>,
    /// What it is to search.
    planned: Vec<PathBuf>,
}

fn path_file() -> String {
    format!("/etc/ld-musl-{ARCH}.path")
}

impl Musl {
    /// `None` for an image without that loader. `unlisted` are the driver's own folders.
    pub fn of(
        root: &Root,
        request: &Request,
        unlisted: &[PathBuf],
        system: &[PathBuf],
    ) -> Option<Self> {
        if !root.has(format!("/lib/ld-musl-{ARCH}.so.1")) {
            return None;
        }
        // The image's own list stays in front; musl's defaults come after the driver.
        let (own, defaults) = match root.read(path_file(), MAX_SIZE) {
            Ok(own) => (own, &b""[..]),
            Err(_) => (Vec::new(), DEFAULTS),
        };
        let split = |list| {
            let items = <[u8]>::split(list, |byte| b":\n".contains(byte));
            items.filter(|item| !item.is_empty()).map(as_path)
        };
        let planned = (request.compat.into_iter().chain(split(&own)))
            .chain(unlisted.iter().map(PathBuf::as_path))
            .chain(split(defaults))
            .chain(request.folders.iter().chain(system).map(PathBuf::as_path));
        Some(Self {
            present: split(&own)
                .chain(split(defaults))
                .map(Path::to_owned)
                .collect(),
            planned: planned.map(Path::to_owned).collect(),
        })
    }

    /// The file that this name loads now.
    pub fn present(&self, root: &Root, name: &[u8]) -> Option<PathBuf> {
        search(root, &self.present, name)
    }

    /// The file that this name would load with the new list.
    pub fn planned(&self, root: &Root, name: &[u8]) -> Option<PathBuf> {
        search(root, &self.planned, name)
    }

    pub fn write(&self, root: &Root, first: Option<&Path>) -> Result<()> {
        let directories = first
            .into_iter()
            .chain(self.planned.iter().map(PathBuf::as_path));
        root.write(path_file(), &one_a_line(directories), 0o644)
            .with_context(|| format!("cannot write {:?}", path_file()))
    }
}

fn search(root: &Root, directories: &[PathBuf], name: &[u8]) -> Option<PathBuf> {
    let mut candidates = directories.iter().map(|it| it.join(as_path(name)));
    candidates.find(|path| root.has(path))
}
