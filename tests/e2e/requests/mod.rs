//! From a container's request to the devices that it sees.

mod faults;
mod guard;
mod jit;
mod plugin;
mod sources;
mod writers;

use serde_json::Value;
use testnode::{Driver, Node, Output, Result, eventually};

/// Prints the number of each GPU node, such as `0 2`.
const GPUS: &str = "echo $(ls /dev | sed -n 's/^nvidia\\([0-9]*\\)$/\\1/p')";
const SETTINGS: &str = "/etc/cdi-shim/config.toml";
const TOOLKIT_SETTINGS: &str = "/etc/nvidia-container-runtime/config.toml";
const MARKERS: &str = "/var/run/nvidia-container-devices";

fn mokka() -> Node {
    Node::builder().driver(Driver::Mokka).start()
}

fn asking(devices: &str) -> String {
    format!("NVIDIA_VISIBLE_DEVICES={devices}")
}

fn uuid(gpu: u32) -> String {
    Driver::Mokka.uuid(gpu)
}

/// What a container printed. It must have started and succeeded.
#[track_caller]
fn printed(outcome: Result<Output>) -> String {
    outcome.unwrap().success().trim().to_owned()
}

#[track_caller]
fn assert_fails(outcome: Result<Output>, words: &[&str]) {
    let error = outcome.unwrap_err();
    for word in words {
        assert!(error.message().contains(word), "no {word:?} in {error}");
    }
}

#[track_caller]
fn assert_logs(node: &Node, words: &str) {
    eventually(words, || node.log().contains(words));
}

fn change_spec(node: &Node, driver: Driver, change: impl FnOnce(&mut Value)) {
    let mut spec = driver.spec();
    change(&mut spec);
    node.write_yaml(Driver::SPEC_PATH, &spec);
}

fn list(value: &mut Value) -> &mut Vec<Value> {
    value.as_array_mut().unwrap()
}
