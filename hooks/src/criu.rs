//! Tells CRIU of the mounts that the pass made. runc declares only those in `config.json`.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::Error;
use crate::fold::plans;
use crate::input::PARAMS_PATH;
use crate::root::Root;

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
    let path = bundle.join("config.json");
    let config: Value =
        serde_json::from_slice(&fs::read(&path).map_err(Error::io("read", &path))?)?;
    let mut lines = String::new();
    for plan in plans(&config) {
        let plan = plan?;
        if let Some(params) = &plan.params {
            let key = Path::new(PARAMS_PATH);
            lines += &external(key, if action == Criu::Restore { params } else { key })?;
        }
        if action == Criu::Checkpoint && !plan.restoring {
            let root = Root::open(&plan.root).map_err(Error::io("open", &plan.root))?;
            for mount in &plan.mounts {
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
        lines += &fs::read_to_string(&own).map_err(Error::io("read", &own))?;
    }
    let path = bundle.join(CONFIG_FILE);
    fs::write(&path, lines).map_err(Error::io("write", &path))?;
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
    match [key, value].into_iter().find(|path| !can_name(path)) {
        Some(path) => Err(Error::CriuPath(path.to_owned())),
        None => Ok(format!(
            "external mnt[{}]:{}\n",
            key.display(),
            value.display()
        )),
    }
}

/// Whether a path is plain text to CRIU's option parser. An image's links can choose the path.
pub fn can_name(path: &Path) -> bool {
    let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-+@,=~:".contains(byte);
    path.as_os_str().as_encoded_bytes().iter().all(plain)
}
