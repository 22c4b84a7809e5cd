//! The cgroup that a process is in, for reading.

use anyhow::{Context, Result};

use super::files::Directory;
use super::hierarchy::{Membership, is_unified};
use super::{v1, v2};
use crate::task::message::{self, Any};

pub enum Cgroup {
    V1(Vec<(Membership, Directory)>),
    V2(Directory),
}

impl Cgroup {
    pub fn of(pid: u32) -> Result<Self> {
        let mut trees = Membership::all_of(pid)?.into_iter().map(|tree| {
            let directory = tree.directory();
            (tree, directory)
        });
        Ok(match is_unified() {
            true => Self::V2(trees.next().context("the process is in no cgroup")?.1),
            false => Self::V1(trees.collect()),
        })
    }

    /// Where one controller's files are.
    pub(super) fn directory(&self, controller: &str) -> Option<&Directory> {
        match self {
            Self::V1(trees) => (trees.iter())
                .find(|(tree, _)| tree.has(controller))
                .map(|(_, directory)| directory),
            Self::V2(directory) => Some(directory),
        }
    }

    /// What is missing, such as a controller that is off, reads as zero.
    pub fn stats(&self) -> Any {
        match self {
            Self::V1(_) => {
                let metrics = v1::metrics(|controller| self.directory(controller));
                message::pack("io.containerd.cgroups.v1", &metrics)
            }
            Self::V2(directory) => {
                message::pack("io.containerd.cgroups.v2", &v2::metrics(directory))
            }
        }
    }
}
