//! The client cancels, runs out of time, or does not read.

use containerd_client::services::v1::{CheckpointTaskRequest, DeleteTaskRequest, StartRequest};
use containerd_client::types::v1::Status;
use k8s_cri::v1::ExecSyncRequest;
use testnode::{FaultyRunc, Io, Node, Result, block_on, call, eventually};

on_both_nodes!(
    an_exec_that_times_out_is_killed,
    unread_output_holds_up_only_its_writer
);

/// Makes a call, and cancels it while runc is busy with `verb`.
fn cancel<T: Send + 'static>(
    runc: &FaultyRunc,
    verb: &str,
    call: impl Future<Output = T> + Send + 'static,
) {
    runc.hold(verb);
    let call = block_on(async { Some(tokio::spawn(call)) }).unwrap();
    runc.wait_until_holding(verb);
    call.abort();
    assert!(block_on(call).is_err_and(|error| error.is_cancelled()));
}

/// The stock shim kills runc on a cancel, and so can lose track of what runc had done.
#[test]
fn a_cancelled_create_leaves_nothing() -> Result {
    let node = Node::start();
    let runc = FaultyRunc::install(&node);
    for has_sibling in [false, true] {
        let sibling = has_sibling
            .then(|| node.idle_task().group("pod").start())
            .transpose()?;
        let task = runc.script("sleep 1000").group("pod").define();
        let (mut tasks, request) = (node.client().tasks(), node.request(task.request.clone()));
        cancel(&runc, "create", async move { tasks.create(request).await });
        // containerd has seen the cancel once it answers a later call.
        task.state().unwrap_err();
        runc.mend();
        if let Some(sibling) = sibling {
            sibling.exec(&["true"])?.success();
            sibling.stop()?;
        }
        // containerd may have finished the create before it saw the cancel.
        if task.state().is_ok() {
            task.stop()?;
        }
        node.assert_clean();
    }
    Ok(())
}

#[test]
fn other_cancelled_calls_run_to_their_end() -> Result {
    let node = Node::start();
    let runc = FaultyRunc::install(&node);
    let task = runc
        .script("read -r _; exit 4")
        .io(Io::Interactive)
        .create()?;
    let exec = task.add_exec("late", &["sh", "-c", "exit 6"], &Io::Output)?;
    for (verb, process) in [("start", &*task), ("exec", &exec)] {
        let request = StartRequest {
            container_id: task.id.clone(),
            exec_id: process.exec_id.clone(),
        };
        let (mut tasks, request) = (node.client().tasks(), node.request(request));
        cancel(&runc, verb, async move { tasks.start(request).await });
        runc.mend();
        eventually("it has started", || {
            process.status().unwrap() != Status::Created
        });
    }
    assert_eq!(exec.finish()?.status, 6);
    task.write_stdin("\n");
    assert_eq!(task.wait()?, 4);

    let request = node.request(DeleteTaskRequest {
        container_id: task.id.clone(),
    });
    let mut tasks = node.client().tasks();
    cancel(&runc, "delete", async move { tasks.delete(request).await });
    runc.mend();
    // Nobody asks again, and nobody sends `Shutdown`.
    eventually("the shim has gone", || node.shims().is_empty());
    node.assert_clean();
    Ok(())
}

fn an_exec_that_times_out_is_killed(node: &Node) -> Result {
    let pod = node.pod().run()?;
    let container = pod.script("sleep 1000").start()?;
    let cmd = vec!["sleep".into(), "1005".into()];
    let timeout = testnode::settings::slowdown().into();
    let request = ExecSyncRequest {
        container_id: container.id.clone(),
        cmd,
        timeout,
    };
    let error = call(node.cri().runtime().exec_sync(request)).unwrap_err();
    assert_eq!(error.code(), tonic::Code::DeadlineExceeded, "{error}");
    eventually("the exec is killed", || {
        node.processes()
            .iter()
            .all(|process| process.command != "sleep 1005")
    });
    container.exec(&["true"])?.success();
    pod.remove()
}

fn unread_output_holds_up_only_its_writer(node: &Node) -> Result {
    let task = node.task(&testnode::Image::busybox(), &["yes"]).start()?;
    let pid = task.state()?.pid;
    let written = || {
        let io = node.read(format!("/proc/{pid}/io"));
        io.lines()
            .find_map(|line| line.strip_prefix("wchar: ")?.parse::<u64>().ok())
            .unwrap()
    };
    eventually("the writer is blocked", || {
        let before = written();
        task.exec(&["true"]).unwrap().success();
        before > 0 && before == written()
    });
    assert!(
        written() < 8 << 20,
        "the shim has taken {} bytes",
        written()
    );

    assert_eq!(task.status()?, Status::Running);
    task.kill(9)?;
    assert_eq!(task.wait()?, 137);
    task.delete().map(drop)
}

/// runc freezes a container while it sets limits under systemd on cgroup v1.
#[test]
fn a_runtime_that_is_stopped_halfway_leaves_no_container_frozen() -> Result {
    let node = Node::start();
    let wrapper = r#"#!/bin/sh
for id; do :; done
case " $* " in *" update "* | *" checkpoint "* | *" pause "*)
    runc $1 $2 pause $id; touch /run/frozen; exec sleep 1007
esac
exec runc "$@"
"#;
    node.write_program("/usr/local/bin/freezing-runc", wrapper);
    for verb in ["update", "checkpoint", "pause"] {
        let task = node.idle_task().binary("freezing-runc").start()?;
        node.remove("/run/frozen");
        std::thread::scope(|scope| {
            scope.spawn(|| match verb {
                "update" => task.update(&serde_json::json!({})).unwrap_err(),
                "pause" => task.pause().unwrap_err(),
                _ => {
                    let request = node.request(CheckpointTaskRequest {
                        container_id: task.id.clone(),
                        ..Default::default()
                    });
                    call(node.client().tasks().checkpoint(request)).unwrap_err()
                }
            });
            eventually("it is frozen", || node.exists("/run/frozen"));
            node.restart_containerd();
        });
        eventually(&format!("it takes an exec after the {verb}"), || {
            task.exec(&["true"]).is_ok()
        });
        assert_eq!(task.stop()?.status, 137);
    }
    node.assert_clean();
    Ok(())
}
