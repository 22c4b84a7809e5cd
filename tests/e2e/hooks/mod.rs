//! The hook pass, on nodes that have no toolkit.

mod copies;
mod each;
mod explain;
mod libraries;
mod mounts;
mod runtimes;
mod untrusted;
mod volumes;

use serde_json::{Value, json};
use testnode::{Driver, Image, Node, TaskBuilder, eventually, settings};

const REQUEST: &str = "NVIDIA_VISIBLE_DEVICES=1";
const SETTINGS: &str = "/etc/cdi-shim/config.toml";

fn node(driver: Driver) -> Node {
    Node::builder().driver(driver).start()
}

/// Installs both versions of crun on the node, and returns them with runc as `BinaryName`s.
fn runtimes(node: &Node) -> Vec<String> {
    let mut programs = vec!["runc".to_owned()];
    for version in ["1.8", "default"] {
        let program = format!("/opt/crun-{version}");
        node.install(
            settings::cache().join(format!("crun/{version}/crun")),
            &program,
        );
        programs.push(program);
    }
    programs
}

/// A node as it is, and one without `openat2` and the new mount API.
fn on_new_and_old_kernels(
    driver: Driver,
    test: impl Fn(&Node) -> testnode::Result,
) -> testnode::Result {
    for launcher in ["", "/opt/probe without-syscalls-from 424"] {
        let node = Node::builder().driver(driver).launcher(launcher).prepare();
        node.install(settings::fixture("probe"), "/opt/probe");
        node.start_containerd();
        eprintln!("with the launcher {launcher:?}");
        test(&node)?;
        node.assert_clean();
    }
    Ok(())
}

/// Begins a container with a GPU, from one of [`testnode::images`].
fn with_gpu<'a>(node: &'a Node, image: &Image, script: &str) -> TaskBuilder<'a> {
    node.task(image, &["/busybox", "sh", "-ec", script])
        .env(REQUEST)
}

/// Changes the edits that all devices of the node's spec share.
fn edit_spec(node: &Node, driver: Driver, edit: impl FnOnce(&mut Value)) {
    let mut spec = driver.spec();
    edit(&mut spec["containerEdits"]);
    node.write_yaml(Driver::SPEC_PATH, &spec);
}

fn push(list: &mut Value, item: Value) {
    list.as_array_mut().expect("a list").push(item);
}

/// A CDI hook from its command line.
fn hook(words: &str) -> Value {
    let args: Vec<_> = words.split(' ').collect();
    json!({"hookName": "createContainer", "path": format!("/usr/bin/{}", args[0]), "args": args})
}

/// runc starts a hook in the container's root, and crun in the bundle.
const ENTER_ROOT: &str = "[ ! -d rootfs ] || cd rootfs";

/// Someone else's hook, in CDI's form and in OCI's. It starts in the container's root.
fn shell_hook(script: &str) -> Value {
    let script = format!("{ENTER_ROOT}; {script}");
    json!({"hookName": "createContainer", "path": "/bin/sh", "args": ["sh", "-ec", script], "env": ["PATH=/usr/bin:/bin"]})
}

#[track_caller]
fn expect_in_log(node: &Node, parts: &[&str]) {
    eventually(&format!("the log has a line with {parts:?}"), || {
        node.log()
            .lines()
            .any(|line| parts.iter().all(|part| line.contains(part)))
    });
}
