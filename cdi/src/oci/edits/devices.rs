//! Adds device nodes and their cgroup rules to a config.

use std::collections::{HashMap, HashSet};

use oci_spec::runtime::{LinuxDevice, LinuxDeviceCgroup};
use serde_json::Value;

use super::{list_at, to_json};
use crate::Error;
use crate::spec::DeviceNumber;

pub(super) fn apply(
    nodes: &[LinuxDevice],
    rules: &[LinuxDeviceCgroup],
    config: &mut Value,
) -> Result<(), Error> {
    let mut displaced = HashSet::new();
    if !nodes.is_empty() {
        displaced = add_nodes(nodes, list_at(config, &["linux", "devices"])?)?;
    }
    if rules.is_empty() && displaced.is_empty() {
        return Ok(());
    }
    let rules: Vec<_> = rules.iter().map(to_json).collect::<Result<_, _>>()?;
    for number in rules.iter().filter_map(DeviceNumber::of) {
        displaced.remove(&number);
    }
    let list = list_at(config, &["linux", "resources", "devices"])?;
    let is_displaced = |rule: &_| DeviceNumber::of(rule).is_some_and(|it| displaced.contains(&it));
    list.retain(|rule| !(rule["allow"] == true && is_displaced(rule)));
    add_rules(rules, list);
    Ok(())
}

/// Returns the devices that lost their only node to a new one at the same path.
fn add_nodes(nodes: &[LinuxDevice], list: &mut Vec<Value>) -> Result<HashSet<DeviceNumber>, Error> {
    let paths: HashSet<_> = nodes.iter().map(|node| node.path().to_str()).collect();
    let replaced = list.extract_if(.., |old| paths.contains(&old["path"].as_str()));
    let mut displaced: HashSet<_> = replaced.filter_map(|old| DeviceNumber::of(&old)).collect();
    for node in nodes {
        list.push(to_json(node)?);
    }
    if !displaced.is_empty() {
        for number in list.iter().filter_map(DeviceNumber::of) {
            displaced.remove(&number);
        }
    }
    Ok(displaced)
}

/// Widens the rule that a device already has, or appends one.
fn add_rules(rules: Vec<Value>, list: &mut Vec<Value>) {
    // Rules apply in order, so one that comes before a denial may no longer count.
    let last_denial = list.iter().rposition(|rule| rule["allow"] != true);
    let in_force = list
        .iter()
        .enumerate()
        .skip(last_denial.map_or(0, |at| at + 1));
    let mut places: HashMap<_, _> = in_force
        .filter_map(|(at, rule)| Some((DeviceNumber::of(rule)?, at)))
        .collect();
    for rule in rules {
        let Some(number) = DeviceNumber::of(&rule) else {
            continue;
        };
        let at = *places.entry(number).or_insert(list.len());
        let Some(old) = list.get_mut(at) else {
            list.push(rule);
            continue;
        };
        let grants = |rule: &Value, letter| rule["access"].as_str().unwrap_or("").contains(letter);
        let letters = "rwm".chars();
        if letters
            .clone()
            .any(|it| grants(&rule, it) && !grants(old, it))
        {
            let either = letters.filter(|&it| grants(&rule, it) || grants(old, it));
            old["access"] = either.collect::<String>().into();
        }
    }
}
