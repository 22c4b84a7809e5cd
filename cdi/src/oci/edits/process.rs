//! The edits that every process in the container needs: its environment and groups.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{list_at, value_at};
use crate::Error;
use crate::oci::{OciConfig, strings};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessEdits {
    env: Vec<Variable>,
    groups: Vec<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Variable {
    name: String,
    value: String,
    /// The container's own value. containerd builds each exec from the unedited config, so an exec
    /// that has this value inherited it, and one with another chose it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    replaces: Option<String>,
}

impl ProcessEdits {
    pub(crate) fn new<'a>(
        config: &OciConfig,
        env: impl IntoIterator<Item = (&'a str, &'a str)>,
        groups: Vec<u32>,
    ) -> Self {
        let own = environment(&config.json()["process"]);
        let variable = |(name, value): (&str, &str)| Variable {
            name: name.into(),
            value: value.into(),
            replaces: own.get(name).map(|&value| value.into()),
        };
        let env = env.into_iter().map(variable).collect();
        Self { env, groups }
    }

    pub fn is_empty(&self) -> bool {
        self.env.is_empty() && self.groups.is_empty()
    }

    /// The variables that are set, as names and values.
    pub fn env(&self) -> impl Iterator<Item = (&str, &str)> {
        self.env.iter().map(|it| (&*it.name, &*it.value))
    }

    pub fn groups(&self) -> &[u32] {
        &self.groups
    }

    /// Gives an exec's OCI process what the main process got, but for variables that it overrides.
    pub fn apply(&self, process: &mut Value) {
        let own = environment(process);
        let inherited = |variable: &&Variable| {
            let value = own.get(&*variable.name).copied();
            value.is_none() || value == variable.replaces.as_deref()
        };
        let env: Vec<_> = self.env.iter().filter(inherited).collect();
        // Only a malformed process fails here, and the runtime says what is wrong with it.
        let _ = self.set(&env, process);
    }

    pub(super) fn apply_to_init(&self, config: &mut Value) -> Result<(), Error> {
        if self.is_empty() {
            return Ok(());
        }
        let env: Vec<_> = self.env.iter().collect();
        self.set(&env, value_at(config, &["process"])?)
    }

    fn set(&self, env: &[&Variable], process: &mut Value) -> Result<(), Error> {
        if !env.is_empty() {
            set_variables(env, list_at(process, &["env"])?);
        }
        for &group in &self.groups {
            let groups = list_at(process, &["user", "additionalGids"])?;
            if !groups.iter().any(|known| *known == group) {
                groups.push(group.into());
            }
        }
        Ok(())
    }
}

/// Of repeated entries the last wins.
fn environment(process: &Value) -> HashMap<&str, &str> {
    let entries = strings(&process["env"]);
    entries.filter_map(|entry| entry.split_once('=')).collect()
}

/// Leaves one entry for each variable: where its first was, or else at the end.
fn set_variables(variables: &[&Variable], entries: &mut Vec<Value>) {
    let entry_for = |it: &Variable| Value::from(format!("{}={}", it.name, it.value));
    let mut unplaced: HashMap<_, _> = variables.iter().map(|it| (&*it.name, Some(*it))).collect();
    entries.retain_mut(|entry| {
        let name = entry.as_str().and_then(|entry| entry.split_once('='));
        match name.and_then(|(name, _)| unplaced.get_mut(name)) {
            Some(slot) => slot.take().map(|it| *entry = entry_for(it)).is_some(),
            None => true,
        }
    });
    let new = variables.iter().filter(|it| unplaced[&*it.name].is_some());
    entries.extend(new.map(|it| entry_for(it)));
}
