//! Tells CRIU of the mounts that the pass made. runc declares only those in `config.json`.

use std::fs;
use std::path::{Path, PathBuf};

use hooks::Root;
use hooks::input::PARAMS_PATH;

use super::layout::{Layout, criu_can_name};
use super::model::Plan;
use crate::Error;

const CONFIG_FILE: &str = "criu-mounts.conf";
const CONFIG_VARIABLE: &str = "CRIU_CONFIG_FILE";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Criu {
    Checkpoint,
    Restore,
}

/// Returns the variable, if any, that `runc checkpoint` or `runc restore` needs for this bundle.
///
/// A mount's key is its resolved destination. runc uses the same keys, so it can restore from
/// `config.json` a mount that the pass made before the checkpoint.
pub fn criu_variable(
    bundle: &Path,
    action: Criu,
) -> Result<Option<(&'static str, PathBuf)>, Error> {
    let plan = Plan::recorded(bundle)?.unwrap_or_default();
    let mut lines = String::new();
    for pass in plan.layout.iter().flat_map(Layout::passes) {
        if let Some(params) = &pass.params {
            let key = Path::new(PARAMS_PATH);
            lines += &external(key, if action == Criu::Restore { params } else { key })?;
        }
        if action == Criu::Checkpoint && !pass.restoring {
            let root =
                Root::open(&pass.root).map_err(|error| Error::file("open", &pass.root, error))?;
            for mount in &pass.mounts {
                let key = resolve_existing_part(&root, &mount.destination);
                lines += &external(&key, &key)?;
            }
        }
    }
    if lines.is_empty() {
        return Ok(None);
    }
    // The node may name a file of its own, which ours takes the place of.
    if let Some(own) = std::env::var_os(CONFIG_VARIABLE).map(PathBuf::from) {
        lines += &fs::read_to_string(&own).map_err(|error| Error::file("read", &own, error))?;
    }
    let path = bundle.join(CONFIG_FILE);
    fs::write(&path, lines).map_err(|error| Error::file("write", &path, error))?;
    Ok(Some((CONFIG_VARIABLE, path)))
}

fn resolve_existing_part(root: &Root, path: &Path) -> PathBuf {
    let resolved = path.ancestors().find_map(|ancestor| {
        let mut resolved = root.canonical(ancestor).ok()?;
        resolved.extend(path.strip_prefix(ancestor).ok()?);
        Some(resolved)
    });
    resolved.unwrap_or_else(|| path.to_owned())
}

fn external(key: &Path, value: &Path) -> Result<String, Error> {
    match [key, value].into_iter().find(|path| !criu_can_name(path)) {
        Some(path) => Err(Error::CriuPath(path.to_owned())),
        None => Ok(format!(
            "external mnt[{}]:{}\n",
            key.display(),
            value.display()
        )),
    }
}
