//! Changes to an OCI config. Applying them twice is the same as applying them once, so a bundle
//! that containerd or NRI has already edited gains no duplicates.

mod devices;
mod mounts;
mod process;

use std::collections::{BTreeMap, HashMap};

use oci_spec::runtime::{Hook, LinuxDevice, LinuxDeviceCgroup, LinuxIntelRdt, Mount};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{OciConfig, items, strings};
use crate::Error;
use crate::spec::STAGES;

pub use process::ProcessEdits;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Edits {
    pub process: ProcessEdits,
    pub devices: Vec<LinuxDevice>,
    pub device_rules: Vec<LinuxDeviceCgroup>,
    pub mounts: Vec<Mount>,
    pub hooks: Vec<StagedHook>,
    /// The name in the container for each of the host's interfaces.
    pub net_devices: BTreeMap<String, String>,
    pub intel_rdt: Option<LinuxIntelRdt>,
    /// Whether to drop the toolkit's `prestart` hook, which Docker adds for `--gpus`.
    pub remove_legacy_hook: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StagedHook {
    /// The list that it joins, such as `createContainer`.
    pub stage: String,
    pub hook: Hook,
}

impl Edits {
    /// Makes every edit but those to mounts and hooks, which the plan arranges first.
    pub(crate) fn apply(&self, config: &mut OciConfig) -> Result<(), Error> {
        let json = &mut config.json;
        self.process.apply_to_init(json)?;
        devices::apply(&self.devices, &self.device_rules, json)?;
        for (interface, name) in &self.net_devices {
            *value_at(json, &["linux", "netDevices", interface, "name"])? = name.as_str().into();
        }
        if let Some(rdt) = &self.intel_rdt {
            *value_at(json, &["linux", "intelRdt"])? = to_json(rdt)?;
        }
        Ok(())
    }

    /// The config's mounts and these, in the order in which they are to be made.
    pub(crate) fn merged_mounts(&self, config: &OciConfig) -> Result<Vec<Value>, Error> {
        mounts::merged(&self.mounts, config)
    }

    /// The config's hooks and then these, each with its stage.
    pub(crate) fn merged_hooks(
        &self,
        config: &OciConfig,
    ) -> Result<Vec<(&'static str, Value)>, Error> {
        let mut merged = Vec::new();
        for stage in STAGES {
            let mut list = config.hooks(stage).to_vec();
            let places = list.iter().enumerate();
            let present: HashMap<_, _> = places.map(|(at, it)| (command_line(it), at)).collect();
            for staged in self.hooks.iter().filter(|staged| staged.stage == stage) {
                let hook = to_json(&staged.hook)?;
                if !present.is_empty() {
                    let mut line = command_line(&hook);
                    if present.contains_key(&line) {
                        continue;
                    }
                    // containerd passes on a hook that has no environment as it is.
                    line.2.clear();
                    let bare = present.get(&line).and_then(|&at| list[at].as_object_mut());
                    if let Some(bare) = bare.filter(|it| it.get("env").is_none_or(is_empty_list)) {
                        bare.insert("env".into(), hook["env"].clone());
                        continue;
                    }
                }
                list.push(hook);
            }
            merged.extend(list.into_iter().map(|hook| (stage, hook)));
        }
        Ok(merged)
    }
}

impl OciConfig {
    pub(crate) fn set_mounts(&mut self, mounts: Vec<Value>) -> Result<(), Error> {
        if !mounts.is_empty() || self.mounts().len() > 0 {
            *list_at(&mut self.json, &["mounts"])? = mounts;
        }
        Ok(())
    }

    pub(crate) fn set_hooks(&mut self, hooks: Vec<(&str, Value)>) -> Result<(), Error> {
        for stage in STAGES {
            if !self.hooks(stage).is_empty() {
                list_at(&mut self.json, &["hooks", stage])?.clear();
            }
        }
        for (stage, hook) in hooks {
            list_at(&mut self.json, &["hooks", stage])?.push(hook);
        }
        Ok(())
    }
}

/// A hook's path, arguments and environment.
fn command_line(hook: &Value) -> (Option<String>, Vec<String>, Vec<String>) {
    let owned = |key: &str| strings(&hook[key]).map(String::from).collect();
    let path = hook["path"].as_str().map(String::from);
    (path, owned("args"), owned("env"))
}

fn is_empty_list(list: &Value) -> bool {
    items(list).is_empty()
}

/// The value at a path of keys. Missing objects are made on the way, and a missing value is null.
fn value_at<'a>(root: &'a mut Value, path: &[&str]) -> Result<&'a mut Value, Error> {
    path.iter().try_fold(root, |parent, key| {
        if parent.is_null() {
            *parent = Map::new().into();
        }
        match parent {
            Value::Object(fields) => Ok(fields.entry(*key).or_insert(Value::Null)),
            _ => Err(Error::Config(format!(
                "the parent of {key:?} in {} is not an object",
                path.join(".")
            ))),
        }
    })
}

fn list_at<'a>(root: &'a mut Value, path: &[&str]) -> Result<&'a mut Vec<Value>, Error> {
    let value = value_at(root, path)?;
    if value.is_null() {
        *value = Value::Array(Vec::new());
    }
    let list = value.as_array_mut();
    list.ok_or_else(|| Error::Config(format!("{} is not a list", path.join("."))))
}

fn to_json(value: &impl Serialize) -> Result<Value, Error> {
    serde_json::to_value(value).map_err(|error| Error::Config(error.to_string()))
}
