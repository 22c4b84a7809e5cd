//! What a handler has before the shim takes it over.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use toml::{Table, Value};

use super::SHIM_NAME;
use super::effective::{Handler, usual_spelling};
use super::tree::Tree;
use crate::files;

/// A pod may use the annotations that either handler allows, so these lists are joined.
pub const ANNOTATION_LISTS: [&str; 2] = ["pod_annotations", "container_annotations"];
/// An install chooses these.
const PROGRAMS: [&str; 4] = [
    "runtime_type",
    "runtime_path",
    "options.BinaryName",
    "options.ConfigPath",
];
/// Gaining this setting takes devices from a handler's pods, so its absence counts as a choice.
const NO_HOST_DEVICES: &str = "privileged_without_host_devices";

/// The handler with the options that it keeps in a file, as one that has the shim as its type must.
pub fn with_stored_options(handler: &Handler) -> Result<Handler> {
    let by_type = handler
        .text("runtime_type")
        .is_some_and(|it| it.ends_with(SHIM_NAME));
    let path = handler.option("ConfigPath").and_then(Value::as_str);
    let Some(path) = path.filter(|_| by_type && handler.options_file().is_none()) else {
        return Ok(handler.clone());
    };
    let options: Table = (files::read(Path::new(path))?.unwrap_or_default().parse())
        .with_context(|| format!("{path:?} is not valid TOML"))?;
    let mut table = handler.0.clone();
    table.insert("options".into(), options.into());
    Ok(table.into())
}

/// The settings that the handler has chosen and `other` does not share, by their dotted names.
pub fn distinct_settings(
    name: &str,
    handler: &Handler,
    other: &Handler,
    files: &Tree,
) -> BTreeMap<String, Value> {
    let off = Value::Boolean(false);
    let written = files.files().iter().filter_map(|file| file.handler(name));
    let switched_off = written.flat_map(flatten).filter(|(_, value)| *value == off);
    let mut chosen = BTreeMap::from([(NO_HOST_DEVICES.to_owned(), off.clone())]);
    chosen.extend(switched_off.chain(flatten(&handler.0)));
    let shared = flatten(&other.0);
    chosen.retain(|key, value| {
        let is_setting =
            !PROGRAMS.contains(&key.as_str()) && !ANNOTATION_LISTS.contains(&key.as_str());
        is_setting && shared.get(key).unwrap_or(&off) != value
    });
    chosen
}

/// Sets a key by its dotted name.
pub fn set(handler: &mut Table, key: &str, value: Value) {
    match (key.strip_prefix("options."), handler.get_mut("options")) {
        (Some(key), Some(Value::Table(options))) => options.insert(key.into(), value),
        _ => handler.insert(key.into(), value),
    };
}

fn flatten(handler: &Table) -> BTreeMap<String, Value> {
    let mut keys = BTreeMap::from_iter(handler.clone());
    if let Some(Value::Table(options)) = keys.remove("options") {
        keys.extend(
            options
                .into_iter()
                .map(|(key, value)| (format!("options.{}", usual_spelling(key)), value)),
        );
    }
    keys
}
