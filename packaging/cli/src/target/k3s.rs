//! k3s and RKE2 generate containerd's config at every start, so we only say what to add.

use anyhow::{Result, bail};
use cdi::Settings;
use toml::Table;

use super::containerd::DROP_IN;
use crate::config::effective::{Effective, Handlers};
use crate::config::register::Registration;
use crate::config::tree::{self, Overlay};
use crate::config::{DEFAULT_HANDLER, HANDLERS, cri_plugin};
use crate::exit::Stop;
use crate::node::Containerd;

/// The generated file's handlers.
pub fn handlers(node: &Containerd) -> Result<Handlers> {
    Effective::new(node.tree(&Overlay::new())?.root().values.clone()).handlers()
}

/// `settings` are the keys that the shim's settings file needs.
pub fn what_to_add(
    node: &Containerd,
    owner: &str,
    registration: &Registration,
    settings: &Table,
) -> Result<Stop> {
    if let Some(binary) = node.binary().ok().filter(|it| it.ignores_runtime_path) {
        bail!(
            "this {owner}'s containerd {} ignores runtime_path: upgrade {owner}",
            binary.version
        );
    }
    let tree = node.tree(&Overlay::new())?;
    let root = tree.root();
    let handlers = handlers(node)?;
    registration.ensure_one_default(&handlers, &tree)?;
    let section = registration.section(&handlers, &tree)?;
    let plugin = cri_plugin(root.version());
    let stem = if root.version() >= 3 {
        "config-v3"
    } else {
        "config"
    };
    let drop_in = root.folder().join(format!("{stem}.toml.d/{DROP_IN}"));
    let template = root.folder().join(format!("{stem}.toml.tmpl"));
    // Only version 3 proves a containerd that merges a drop-in key by key.
    let imported = root.version() >= 3 && root.imports().any(|it| tree::matches(&it, &drop_in));

    let (place, text, mut last_step) = if imported {
        let header = format!("version = {}\n", root.version());
        (
            drop_in,
            section.merged_into(&header, plugin)?,
            String::new(),
        )
    } else {
        // TOML forbids a second definition of a table that the stock template writes.
        let new = section.handlers_only(|name| !root.defines(name));
        let base = if template.exists() {
            ""
        } else {
            "{{ template \"base\" . }}\n\n"
        };
        let text = format!("{base}{}", new.merged_into("", plugin)?);
        let default =
            format!("set `default-runtime: {DEFAULT_HANDLER}` in {owner}'s config.yaml, ");
        (template, text, default)
    };
    let taken: Vec<_> = HANDLERS.into_iter().filter(|it| root.defines(it)).collect();
    if !imported && !taken.is_empty() && handlers.registered_shim().is_none() {
        last_step += &format!(
            "take nvidia-container-runtime out of {owner}'s PATH (it makes {owner} define {taken:?} \
             itself), restart {owner} and run this command again for the rest, "
        );
    }
    for (key, value) in settings {
        last_step += &format!("set `{key} = {value}` in {:?}, ", Settings::PATH);
    }
    Ok(Stop::ManagedElsewhere(format!(
        "{owner} generates {:?}, so nothing was changed. Copy the shim to {:?} with mode 0755, add \
         the text below to {place:?}, {last_step}then restart {owner}.\n\n{text}",
        node.config, registration.shim,
    )))
}

pub fn what_to_remove(node: &Containerd, owner: &str) -> Stop {
    Stop::ManagedElsewhere(format!(
        "{owner} generates {:?}, so nothing was changed. Take the shim's handlers out of the \
         template or drop-in beside it and `default-runtime` out of {owner}'s config.yaml, \
         restart {owner}, and remove the shim once its pods are gone",
        node.config
    ))
}
