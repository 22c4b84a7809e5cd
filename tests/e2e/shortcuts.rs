//! The shim's shortcuts: that each is taken, and that runc does the work wherever one does not apply.

use containerd_client::types::v1::Status;
use serde_json::json;
use testnode::{FaultyRunc, Io, Node, Result, Task, TaskBuilder, settings};

const SCRIPT: &str = "trap 'exit 7' TERM; echo up; sleep 1000 & wait";

fn turn_off(node: &Node) {
    node.write("/etc/cdi-shim/config.toml", "shortcuts = false\n");
}

/// What containerd and all that it starts do during `work`.
fn traced(node: &Node, options: &[&str], work: impl FnOnce() -> Result) -> Result<String> {
    let trace = node.trace(node.containerd_pid().unwrap(), options);
    work()?;
    Ok(trace.finish())
}

/// The verbs that runc or crun is run with during `work`.
fn verbs(node: &Node, work: impl FnOnce() -> Result) -> Result<String> {
    let trace = traced(node, &["--successful-only", "-e", "trace=execve"], work)?;
    let is_runtime = |line: &&str| line.contains("/runc\", [") || line.contains("/crun\", [");
    let verb = |line: &str| {
        let verbs = [
            "create", "start", "exec", "kill", "delete", "pause", "resume",
        ];
        verbs
            .into_iter()
            .find(|verb| line.contains(&format!(", \"{verb}\", ")))
    };
    Ok(trace
        .lines()
        .filter(is_runtime)
        .filter_map(verb)
        .collect::<Vec<_>>()
        .join(" "))
}

/// A container's life as CRI drives it. Whatever the path, it looks the same from outside.
fn live(node: &Node, task: &Task) -> Result {
    let mut events = node.events();
    task.create()?;
    task.start()?;
    task.stdout().read_until("up\n");
    task.kill(15)?;
    assert_eq!(task.wait()?, 7);
    task.kill_all(9).or_else(|error| {
        if error.code() == tonic::Code::NotFound {
            Ok(())
        } else {
            Err(error)
        }
    })?;
    task.finish()?;
    assert_eq!(
        events.until(&task.id, "delete"),
        ["create", "start", "exit 7", "delete 7"]
    );
    Ok(())
}

fn verbs_of_a_life(node: &Node, task: TaskBuilder) -> Result<String> {
    let task = task.define();
    let verbs = verbs(node, || live(node, &task));
    node.assert_clean();
    verbs
}

#[test]
fn runc_only_creates_until_the_setting_says_otherwise() -> Result {
    let node = Node::start();
    assert_eq!(verbs_of_a_life(&node, node.script(SCRIPT))?, "create");
    turn_off(&node);
    assert_eq!(
        verbs_of_a_life(&node, node.script(SCRIPT))?,
        "create start kill kill delete delete"
    );
    Ok(())
}

#[test]
fn runc_agrees_with_what_was_done_without_it() -> Result {
    let node = Node::start();
    let task = node.script(SCRIPT).create()?;
    let status = || {
        let state = node.sh(&format!(
            "runc --root /run/containerd/runc/k8s.io state {}",
            task.id
        ));
        serde_json::from_str::<serde_json::Value>(&state).unwrap()["status"].clone()
    };
    assert_eq!(status(), "created");
    task.start()?;
    assert_eq!(status(), "running");
    task.kill(9)?;
    task.wait()?;
    assert_eq!(status(), "stopped");
    task.finish()?;
    assert_eq!(
        node.sh("runc --root /run/containerd/runc/k8s.io list --quiet"),
        ""
    );
    node.assert_clean();
    Ok(())
}

#[test]
fn a_script_around_runc_sees_every_start_and_kill() -> Result {
    let node = Node::start();
    let runc = FaultyRunc::install(&node);
    assert_eq!(
        verbs_of_a_life(&node, runc.script(SCRIPT))?,
        "create start kill kill delete"
    );
    Ok(())
}

#[test]
fn crun_only_creates_too_even_in_runcs_place() -> Result {
    let node = Node::start();
    assert_eq!(verbs_of_a_life(&node, node.script(SCRIPT))?, "create");
    // What the shim remembers of the old file must not count for the new one, whose FIFO differs.
    for version in std::fs::read_dir(settings::cache().join("crun")).unwrap() {
        node.install(version.unwrap().path().join("crun"), "/usr/local/bin/runc");
        assert_eq!(verbs_of_a_life(&node, node.script(SCRIPT))?, "create");
    }
    Ok(())
}

#[test]
fn runc_starts_a_container_that_has_a_start_hook() -> Result {
    let node = Node::start();
    node.write("/run/hooks/.keep", "");
    for stage in ["startContainer", "poststart"] {
        let with_hook = |script: &str| {
            let hook = json!({"path": "/bin/sh", "args": ["sh", "-c", script]});
            let task = node.script(SCRIPT).bind("/run/hooks", "/run/hooks", "rw");
            task.spec(|spec| spec["hooks"][stage] = json!([hook]))
        };
        let task = with_hook(&format!(": >/run/hooks/{stage}"));
        assert_eq!(verbs_of_a_life(&node, task)?, "create start");
        assert!(node.exists(format!("/run/hooks/{stage}")));
    }
    Ok(())
}

#[test]
fn runc_kills_where_one_signal_would_not_do() -> Result {
    let node = Node::start();
    let without_pid_namespace = node.script(SCRIPT).share_namespace("pid", None);
    assert_eq!(
        verbs_of_a_life(&node, without_pid_namespace)?,
        "create kill kill kill delete"
    );

    let task = node.script(SCRIPT).io(Io::Null).define();
    let verbs = verbs(&node, || {
        task.create()?;
        task.kill(28)?;
        task.start()?;
        task.kill_all(28)?;
        task.pause()?;
        task.kill(28)?;
        assert_eq!(task.status()?, Status::Paused);
        task.resume()?;
        task.stop().map(drop)
    })?;
    // Before the start, for a signal to all, and while frozen; but not for the last.
    assert_eq!(verbs, "create kill kill pause kill resume");
    node.assert_clean();
    Ok(())
}

#[test]
fn runc_deletes_where_more_is_left_than_empty_cgroups() -> Result {
    let node = Node::start();
    let hook = json!({"path": "/bin/touch", "args": ["touch", "/run/poststop"]});
    let with_hook = node
        .script(SCRIPT)
        .spec(|spec| spec["hooks"]["poststop"] = json!([hook]));
    assert_eq!(verbs_of_a_life(&node, with_hook)?, "create delete");
    assert!(node.exists("/run/poststop"));

    // Another container may share a cgroup that is not named for this one.
    let elsewhere = node.cgroup("shared");
    let in_shared_cgroup =
        (node.script(SCRIPT)).spec(|spec| spec["linux"]["cgroupsPath"] = elsewhere.into());
    assert_eq!(verbs_of_a_life(&node, in_shared_cgroup)?, "create delete");

    let with_child_cgroup = verbs(&node, || {
        let task = node.idle_task().start()?;
        let cgroup = node.cgroup_of(task.state()?.pid, "freezer");
        node.sh(&format!("mkdir {cgroup}/child"));
        task.stop().map(drop)
    });
    assert_eq!(with_child_cgroup?, "create");
    node.assert_clean();
    Ok(())
}

#[test]
fn runc_deletes_again_unless_the_first_delete_was_clean() -> Result {
    let node = Node::start();
    let task = node.idle_task().define();
    let verbs = verbs(&node, || {
        let mut events = node.events();
        task.create()?;
        task.start()?;
        node.kill(node.shim_pid(), "KILL");
        events.until(&task.id, "delete");
        Ok(())
    })?;
    assert_eq!(verbs, "create delete");
    node.assert_clean();
    Ok(())
}

#[test]
fn the_early_cgroup_move_changes_nothing_and_may_fail() -> Result {
    let node = Node::start();
    let cgroups = |pid: u32| node.read(format!("/proc/{pid}/cgroup"));
    let run = || {
        let task = node.idle_task().start()?;
        task.exec(&["true"])?.success();
        assert_eq!(
            cgroups(node.shim_pid()),
            cgroups(node.containerd_pid().unwrap())
        );
        task.stop().map(drop)
    };
    let moves = || {
        let trace = traced(&node, &["-y", "-e", "trace=write"], run)?;
        let file = |line: &str| {
            Some(
                line.split_once(">, \"0\", 1")?
                    .0
                    .split_once('<')?
                    .1
                    .to_owned(),
            )
        };
        let files = trace
            .lines()
            .filter_map(file)
            .filter(|file| file.ends_with("/cgroup.procs"));
        Result::<Vec<_>>::Ok(files.filter(|file| !file.contains(node.name())).collect())
    };
    let files = moves()?;
    assert_eq!(
        files.len(),
        2,
        "one for the create and one for the exec: {files:?}"
    );

    let refuse = [
        "-P",
        &files[0],
        "-e",
        "trace=write",
        "-e",
        "inject=write:error=EACCES",
    ];
    assert!(traced(&node, &refuse, run)?.contains("(INJECTED)"));

    turn_off(&node);
    assert_eq!(moves()?, [""; 0]);
    node.assert_clean();
    Ok(())
}

#[test]
fn a_pods_containers_join_without_a_start_action_where_the_daemon_can() -> Result {
    let node = Node::start();
    let starts = || {
        let trace = traced(&node, &["--successful-only", "-e", "trace=execve"], || {
            let pod = node.pod().run()?;
            pod.script("true").run()?.success();
            pod.remove()
        })?;
        let is_start = |line: &&str| {
            line.contains("containerd-shim-cdi-v2\", [") && line.contains("\"start\"]")
        };
        Result::<usize>::Ok(trace.lines().filter(is_start).count())
    };
    assert_eq!(starts()?, if node.version() >= (2, 0) { 1 } else { 2 });
    turn_off(&node);
    // From 2.3 the daemon itself says which version it takes.
    assert_eq!(starts()?, if node.version() >= (2, 3) { 1 } else { 2 });
    node.assert_clean();
    Ok(())
}
