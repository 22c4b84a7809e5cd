//! Idmapped roots, which let a user-namespace pod share an image's layers without copying them.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use nix::mount::{MntFlags, umount2};
use rustix::fs::CWD;
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};

use crate::sys;
use crate::sys::{program, reaper};
use crate::task::bundle::Bundle;

pub const HOLD_NAMESPACE_ACTION: &str = "hold-namespace";

/// The whole life of the process through which we make a user namespace.
pub fn hold_namespace() -> Result<()> {
    std::io::copy(&mut std::io::stdin(), &mut std::io::sink())?;
    Ok(())
}

/// Where the mapped view of the layers is attached while the overlay is being mounted.
pub fn mapped_layers(bundle: &Bundle) -> PathBuf {
    bundle.path().join("idmapped-layers")
}

/// The contents of a user namespace's `uid_map` and `gid_map`.
#[derive(Debug, PartialEq, Eq)]
pub struct IdMaps([String; 2]);

impl IdMaps {
    /// Removes `uidmap=` and `gidmap=`, each a list of `container:host:size`, from the options.
    pub fn take(options: &mut Vec<String>) -> Result<Option<Self>> {
        let maps = ["uidmap=", "gidmap="].map(|key| {
            let option = options
                .extract_if(.., |option| option.starts_with(key))
                .last()?;
            Some(option[key.len()..].replace(':', " ").replace(',', "\n"))
        });
        match maps {
            [Some(users), Some(groups)] => Ok(Some(Self([users, groups]))),
            [None, None] => Ok(None),
            _ => bail!("the options uidmap and gidmap must be given together"),
        }
    }

    /// Covers the mount at `target` with a mapped view of itself.
    pub fn remap(&self, target: &Path) -> Result<()> {
        self.attach_view(target, target, false)
    }

    /// An overlay cannot be idmapped, but its layers can.
    pub fn with_mapped_layers(
        &self,
        bundle: &Bundle,
        mut options: Vec<String>,
        mount: impl FnOnce(&[String]) -> Result<()>,
    ) -> Result<()> {
        let view = mapped_layers(bundle);
        let parent = move_layers(&mut options, &view)?;
        fs::create_dir_all(&view)?;
        self.attach_view(&parent, &view, true)?;
        let mounted = mount(&options);
        // The overlay has its own references by now.
        umount2(&view, MntFlags::MNT_DETACH)?;
        mounted.and(fs::remove_dir(&view).map_err(Into::into))
    }

    fn attach_view(&self, source: &Path, target: &Path, read_only: bool) -> Result<()> {
        let namespace = self
            .user_namespace()
            .context("make a user namespace for the id maps")?;
        let attach = || -> Result<()> {
            let clone = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::AT_RECURSIVE;
            let tree = open_tree(CWD, source, clone | OpenTreeFlags::OPEN_TREE_CLOEXEC)?;
            sys::idmap_tree(tree.as_fd(), namespace.as_fd(), read_only)?;
            Ok(move_mount(
                &tree,
                "",
                CWD,
                target,
                MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH,
            )?)
        };
        attach().with_context(|| {
            format!("idmap {source:?}, which needs Linux 5.19 and a filesystem that supports it")
        })
    }

    fn user_namespace(&self) -> Result<File> {
        let (input, _ends_the_holder) = std::io::pipe()?;
        let mut command = program::command("/proc/self/exe");
        command.arg(HOLD_NAMESPACE_ACTION).stdin(input);
        sys::in_new_user_namespace(&mut command);
        let holder = reaper::spawn(command)?.pid();
        for (file, map) in ["uid_map", "gid_map"].iter().zip(&self.0) {
            fs::write(format!("/proc/{holder}/{file}"), map)
                .with_context(|| format!("set {file} to {map:?}"))?;
        }
        Ok(File::open(format!("/proc/{holder}/ns/user"))?)
    }
}

/// Points the layers at `view`, and returns their common parent, which `view` must show.
fn move_layers(options: &mut [String], view: &Path) -> Result<PathBuf> {
    let layers: Vec<&Path> = super::lower_directories(options).map(Path::new).collect();
    let mut parents = layers
        .first()
        .into_iter()
        .flat_map(|layer| layer.ancestors().skip(1));
    let parent = parents.find(|parent| layers.iter().all(|layer| layer.starts_with(parent)));
    let parent = parent
        .context("the overlay has no layers with a common parent")?
        .to_owned();
    for option in options {
        if let Some(list) = option.strip_prefix("lowerdir=") {
            let moved = list
                .split(':')
                .map(|layer| match Path::new(layer).strip_prefix(&parent) {
                    Ok(relative) => view.join(relative).to_string_lossy().into_owned(),
                    Err(_) => layer.into(),
                });
            *option = format!("lowerdir={}", moved.collect::<Vec<_>>().join(":"));
        }
    }
    Ok(parent)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn maps_leave_the_options() {
        let mut options = ["uidmap=0:10:5,5:30:1", "ro", "gidmap=0:20:5"]
            .map(String::from)
            .into();
        let maps = IdMaps::take(&mut options).unwrap();
        assert_eq!(
            maps,
            Some(IdMaps(["0 10 5\n5 30 1".into(), "0 20 5".into()]))
        );
        assert_eq!(options, ["ro"]);
        assert!(IdMaps::take(&mut vec!["uidmap=0:1:1".into()]).is_err());
    }

    #[test]
    fn the_common_parent_is_a_whole_directory() {
        let mut options = ["lowerdir=/s/12/fs:/s/13/fs", "upperdir=/s/14/fs"].map(String::from);
        assert_eq!(
            move_layers(&mut options, Path::new("/v")).unwrap(),
            Path::new("/s")
        );
        assert_eq!(options, ["lowerdir=/v/12/fs:/v/13/fs", "upperdir=/s/14/fs"]);
    }
}
