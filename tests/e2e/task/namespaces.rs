//! Shared PID namespaces and user namespaces.

use k8s_cri::v1::NamespaceMode;
use testnode::{Driver, Image, Io, Node, Result, eventually};

on_both_nodes!(
    children_end_with_a_container_that_has_no_pid_namespace,
    kill_all_reaches_every_process_and_kill_only_the_first,
    a_pod_may_share_a_pid_namespace_or_take_the_nodes,
    a_pod_may_have_a_user_namespace_on_containerd_2,
);

fn count(node: &Node, command: &str) -> usize {
    node.processes()
        .iter()
        .filter(|process| process.command == command)
        .count()
}

fn children_end_with_a_container_that_has_no_pid_namespace(node: &Node) -> Result {
    let owner = node.idle_task().start()?;
    for owner in [None, Some(owner.state()?.pid)] {
        let task = node
            .script("sleep 1001 & read -r _; exit 2")
            .io(Io::Interactive);
        let task = task.share_namespace("pid", owner).start()?;
        eventually("the child runs", || count(node, "sleep 1001") == 1);
        task.write_stdin("\n");
        assert_eq!(task.wait()?, 2);
        eventually("the child is killed", || count(node, "sleep 1001") == 0);
        task.finish()?;
    }
    owner.exec(&["true"])?.success();
    owner.stop().map(drop)
}

fn kill_all_reaches_every_process_and_kill_only_the_first(node: &Node) -> Result {
    let script = "trap 'echo signalled' TERM; sleep 1002 & while :; do sleep 1000 & wait; done";
    let task = node.script(script).share_namespace("pid", None).start()?;
    eventually("the child runs", || count(node, "sleep 1002") == 1);
    task.kill(15)?;
    task.stdout().read_until("signalled\n");
    assert_eq!(count(node, "sleep 1002"), 1);

    task.kill_all(9)?;
    eventually("the child is killed", || count(node, "sleep 1002") == 0);
    assert_eq!(task.finish()?.status, 137);
    Ok(())
}

fn a_pod_may_share_a_pid_namespace_or_take_the_nodes(node: &Node) -> Result {
    for (mode, sees_containerd) in [(NamespaceMode::Pod, false), (NamespaceMode::Node, true)] {
        let pod = node
            .pod()
            .namespaces(|namespaces| namespaces.pid = mode.into())
            .run()?;
        let first = pod.script("sleep 1003 & wait").start()?;
        eventually("the child runs", || count(node, "sleep 1003") == 1);
        let seen = pod.script("ps -o args").run()?.success();
        assert!(seen.contains("\nsleep 1003\n"), "{seen}");
        assert_eq!(seen.contains("containerd"), sees_containerd, "{seen}");

        first.stop(60)?;
        assert_eq!(first.finish()?.status, 143);
        eventually("the child is killed", || count(node, "sleep 1003") == 0);
        assert!(pod.is_ready()?);
        pod.remove()?;
    }
    Ok(())
}

fn a_pod_may_have_a_user_namespace_on_containerd_2(node: &Node) -> Result {
    let pod = node.pod().user_namespace(200_000).run()?;
    let container = pod
        .script("touch /bin/new; echo started >/dev/stdout; exec sleep 1000")
        .start()?;
    eventually("it writes", || {
        container.log().unwrap().stdout == "started\n"
    });
    let output = container.exec(&[
        "sh",
        "-c",
        "echo $(cat /proc/self/uid_map); stat -c %u /bin/busybox /bin/new",
    ])?;
    assert_eq!(output.success(), "0 200000 65536\n0\n0\n");
    pod.remove()
}

#[test]
fn a_pod_with_a_user_namespace_gets_its_gpu_on_containerd_2() -> Result {
    let node = Node::builder().driver(Driver::Mokka).start();
    let pod = node.pod().user_namespace(200_000).run()?;
    let container = pod
        .container(&Image::debian(), &["nvidia-smi", "-L"])
        .gpus("1");
    assert_eq!(container.run()?.success(), Driver::Mokka.listing(&[1]));
    pod.remove()?;
    node.assert_clean();
    Ok(())
}
