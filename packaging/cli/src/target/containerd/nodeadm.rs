//! On EKS, nodeadm writes containerd's root file anew at every boot. A `NodeConfig` in its
//! drop-in folder has it repeat our edit.
//!
//! nodeadm merges all `NodeConfig`s into a template, whose version it picks by the plugin names in
//! their text. Ours must not change that choice, or the user's settings would be ignored.

use std::fs;
use std::path::Path;

use anyhow::Result;
use toml::{Table, Value};

use crate::config::edit::Edit;
use crate::config::tree::{ConfigFile, Overlay};
use crate::config::{HEADER, cri_plugin};

const PROGRAM: &str = "/usr/bin/nodeadm";
const DROP_INS: &str = "/etc/eks/nodeadm.d";
const FRAGMENT: &str = "/etc/eks/nodeadm.d/cdi-shim.yaml";
/// The user data and the drop-ins, as nodeadm merged them at this boot.
const MERGED: &str = "/run/eks/nodeadm/config.json";
const IMAGES_PLUGIN: &str = "io.containerd.cri.v1.images";

/// Whether nodeadm will fill its version 2 template and have containerd migrate the result. That
/// file cannot import one of a later version.
pub fn migrates(root: &ConfigFile) -> bool {
    if !Path::new(PROGRAM).exists() || root.version() < 3 {
        return false;
    }
    let texts = users_texts();
    let names = |plugin| texts.iter().any(|it| it.contains(plugin));
    // A migration prints every default, and the template has none of these.
    let was_migrated = root.values.contains_key("timeouts");
    !names(cri_plugin(3)) && !names(IMAGES_PLUGIN) && (was_migrated || names(cri_plugin(2)))
}

fn users_texts() -> Vec<String> {
    let entries = fs::read_dir(DROP_INS).into_iter().flatten().flatten();
    let is_read = |path: &Path| {
        let extension = path.extension().unwrap_or_default();
        ["yaml", "yml", "json"].iter().any(|it| extension == *it) && path != Path::new(FRAGMENT)
    };
    let drop_ins = entries.map(|it| it.path()).filter(|it| is_read(it));
    let texts = drop_ins.filter_map(|path| fs::read_to_string(path).ok());
    let uncommented = texts.map(|text| {
        let lines = text.lines().filter(|it| !it.trim_start().starts_with('#'));
        lines.collect()
    });
    uncommented.chain(merged_text()).collect()
}

/// Without the empty plugin table that an earlier fragment of ours has added.
fn merged_text() -> Option<String> {
    let merged: serde_json::Value = serde_json::from_slice(&fs::read(MERGED).ok()?).ok()?;
    let mut config: Table = merged["spec"]["containerd"]["config"]
        .as_str()?
        .parse()
        .ok()?;
    if let Some(Value::Table(plugins)) = config.get_mut("plugins") {
        plugins.retain(|_, it| !it.as_table().is_some_and(Table::is_empty));
    }
    Some(config.to_string())
}

/// The fragment for this edit of the root file, on a node that needs one.
pub fn fragment(root: &Edit, overlay: &Overlay) -> Result<Option<Edit>> {
    if !Path::new(PROGRAM).exists() || !root.changes() {
        return Ok(None);
    }
    let parse =
        |text: &Option<String>| ConfigFile::parse(&root.path, text.clone().unwrap_or_default());
    let after = parse(&root.after)?;
    let mut keys = additions(&parse(&root.before)?.values, &after.values);
    let cri = (keys.get("plugins")).and_then(|it| it.get(cri_plugin(after.version())));
    let cri = cri.cloned().unwrap_or(Table::new().into());
    let template = if migrates(&after) { 2 } else { after.version() };
    let plugins = Table::from_iter([(cri_plugin(template).into(), cri)]);
    keys.insert("plugins".into(), plugins.into());
    let config: String = (keys.to_string().lines())
        .map(|line| format!("      {line}").trim_end().to_owned() + "\n")
        .collect();
    let text = format!(
        "{HEADER}\n\
         apiVersion: node.eks.aws/v1alpha1\n\
         kind: NodeConfig\n\
         spec:\n  containerd:\n    config: |\n{config}"
    );
    Edit::to(Path::new(FRAGMENT), Some(text), overlay).map(Some)
}

fn additions(before: &Table, after: &Table) -> Table {
    let changed = after
        .iter()
        .filter(|(key, new)| before.get(*key) != Some(new));
    changed
        .map(|(key, new)| match (before.get(key), new) {
            (Some(Value::Table(old)), Value::Table(new)) => {
                (key.clone(), additions(old, new).into())
            }
            _ => (key.clone(), new.clone()),
        })
        .collect()
}
