//! On EKS, nodeadm writes containerd's root file anew at every boot. A `NodeConfig` in its
//! drop-in folder has it repeat our edit.

use std::path::Path;

use anyhow::Result;
use toml::{Table, Value};

use crate::config::cri_plugin;
use crate::config::edit::Edit;
use crate::config::tree::{ConfigFile, Overlay};

const PROGRAM: &str = "/usr/bin/nodeadm";
const FRAGMENT: &str = "/etc/eks/nodeadm.d/cdi-shim.yaml";

/// The fragment for this edit of the root file, on a node that needs one.
pub fn fragment(root: &Edit, overlay: &Overlay) -> Result<Option<Edit>> {
    if !Path::new(PROGRAM).exists() || !root.changes() {
        return Ok(None);
    }
    let parse =
        |text: &Option<String>| ConfigFile::parse(&root.path, text.clone().unwrap_or_default());
    let after = parse(&root.after)?;
    let mut keys = additions(&parse(&root.before)?.values, &after.values);
    // nodeadm picks its template's version by the plugin names that it finds in the text.
    let plugin = Table::from_iter([(cri_plugin(after.version()).into(), Table::new().into())]);
    keys.entry("plugins").or_insert(plugin.into());
    let config: String = (keys.to_string().lines())
        .map(|line| format!("      {line}").trim_end().to_owned() + "\n")
        .collect();
    let text = format!(
        "# Written by `cdi-shim install`, removed by `cdi-shim uninstall`.\n\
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
