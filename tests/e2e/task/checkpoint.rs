//! Checkpoint and restore, with the real criu.

use containerd_client::services::v1::CheckpointTaskRequest;
use containerd_client::types::v1::Status;
use containerd_shim::protos::protobuf::Message;
use containerd_shim::protos::shim::oci::CheckpointOptions;
use testnode::{Io, Node, Result, Task, TaskBuilder, call, settings};

on_both_nodes!(
    a_restored_task_goes_on_with_criu,
    a_failed_checkpoint_leaves_the_task_running
);

pub const IMAGE: &str = "/run/checkpoint";

fn options(exit: bool) -> CheckpointOptions {
    CheckpointOptions {
        exit,
        image_path: IMAGE.into(),
        ..Default::default()
    }
}

pub fn checkpoint(node: &Node, task: &Task, exit: bool) -> Result {
    checkpoint_with(node, task, &options(exit))
}

fn checkpoint_with(node: &Node, task: &Task, options: &CheckpointOptions) -> Result {
    let options = prost_types::Any {
        type_url: "containerd.runc.v1.CheckpointOptions".into(),
        value: options.write_to_bytes().unwrap(),
    };
    let request = CheckpointTaskRequest {
        container_id: task.id.clone(),
        options: Some(options),
        ..Default::default()
    };
    call(node.client().tasks().checkpoint(node.request(request))).map(drop)
}

/// Counts the signals that it gets, in its memory.
fn counter(node: &Node) -> TaskBuilder<'_> {
    let script =
        "n=0; trap 'n=$((n+1)); echo $n' USR1; echo ready; while :; do sleep 1000 & wait; done";
    // criu would need iptables to lock a network namespace.
    node.script(script).share_namespace("network", None)
}

fn a_restored_task_goes_on_with_criu(node: &Node) -> Result {
    node.install(settings::criu(), "/usr/local/bin/criu");
    let task = counter(node).start()?;
    task.stdout().read_until("ready\n");
    task.kill(10)?;
    task.stdout().read_until("1\n");
    checkpoint(node, &task, false)?;
    assert_eq!(task.status()?, Status::Running);
    task.kill(10)?;
    task.stdout().read_until("2\n");

    node.remove(IMAGE);
    checkpoint(node, &task, true)?;
    assert_eq!(task.finish()?.status, 137);

    let mut events = node.events();
    let restored = counter(node)
        .options(|options| options.criu_image_path = IMAGE.into())
        .define();
    assert_eq!(restored.create()?, 0);
    assert_ne!(restored.start()?, 0);
    restored.kill(10)?;
    assert_eq!(restored.stdout().read_until("\n"), "3\n");
    assert_eq!(events.until(&restored.id, "start"), ["create", "start"]);
    assert!(restored.metrics()?["pids.current"] > 0);
    restored.exec(&["true"])?.success();
    assert_eq!(restored.stop()?.status, 137);
    Ok(())
}

fn a_failed_checkpoint_leaves_the_task_running(node: &Node) -> Result {
    node.write_program("/usr/local/bin/criu", "#!/bin/sh\nexit 1\n");
    let task = node.idle_task().io(Io::Null).start()?;
    let error = checkpoint(node, &task, true).unwrap_err();
    assert!(error.message().to_lowercase().contains("criu"), "{error}");
    assert_eq!(task.status()?, Status::Running);
    task.exec(&["true"])?.success();
    task.stop().map(drop)
}

/// The option is newer than any released stock shim.
#[test]
fn a_parent_checkpoint_reaches_the_runtime() -> Result {
    let node = Node::start();
    let runc = testnode::FaultyRunc::install(&node);
    let task = runc.script("sleep 1000").start()?;
    let mut options = options(false);
    let unknown = options.special_fields.mut_unknown_fields();
    unknown.add_length_delimited(10, "../earlier".into());
    // This node has no criu.
    checkpoint_with(&node, &task, &options).unwrap_err();
    let calls = runc.calls().join("\n");
    assert!(calls.contains(" --parent-path ../earlier "), "{calls}");
    task.stop()?;
    node.assert_clean();
    Ok(())
}
