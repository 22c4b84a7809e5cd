//! containerd is killed and restarted.

use k8s_cri::v1::ContainerState;
use testnode::{FaultyRunc, Handler, Io, Node, Result, Shim, eventually};

use crate::task::io::{assert_same, sequence};

on_both_nodes!(tasks_and_execs_go_on, no_output_is_lost);

fn tasks_and_execs_go_on(node: &Node) -> Result {
    let task = node
        .script("read -r _; exit 11")
        .io(Io::Interactive)
        .start()?;
    let exec = task.spawn(&["sh", "-c", "read -r _; exit 12"], &Io::Interactive)?;
    let created = node.script("exit 13").create()?;
    let paused = node.idle_task().start()?;
    paused.pause()?;
    let exec_pid = exec.state()?.pid;

    node.kill_containerd();
    exec.write_stdin("\n");
    eventually("the exec has exited", || !node.is_alive(exec_pid));
    node.start_containerd();

    let mut events = node.events();
    assert_eq!(exec.finish()?.status, 12);
    task.write_stdin("\n");
    assert_eq!(task.finish()?.status, 11);
    events.until(&task.id, "exit 11");
    created.start()?;
    assert_eq!(created.finish()?.status, 13);
    paused.resume()?;
    paused.stop().map(drop)
}

fn no_output_is_lost(node: &Node) -> Result {
    node.write("/run/steps/.keep", "");
    let pod = node.pod().run()?;
    // Far more than the pipes hold is written while nobody reads.
    let script =
        "until [ -e /steps/go ]; do sleep 0.01; done; touch /steps/writing; seq 300000; exit 21";
    let container = pod
        .script(script)
        .mount("/run/steps", "/steps", false)
        .start()?;
    node.kill_containerd();
    node.write("/run/steps/go", "");
    eventually("it writes", || node.exists("/run/steps/writing"));
    node.start_containerd();

    let output = container.finish()?;
    assert_eq!(output.status, 21);
    assert_same(&output.stdout, &sequence(300_000, "\n"));
    pod.remove()
}

/// Not on the stock shim: from 1.7, containerd discards its tasks that it finds without processes.
#[test]
fn an_exit_while_containerd_is_down_keeps_its_code_and_output() -> Result {
    let node = Node::start();
    let task = node
        .script("read -r _; echo last words; exit 31")
        .io(Io::Interactive)
        .start()?;
    let pod = node.pod().run()?;
    node.write("/run/steps/.keep", "");
    let script = "until [ -e /steps/go ]; do sleep 0.01; done; echo last words; exit 32";
    let container = pod
        .script(script)
        .mount("/run/steps", "/steps", false)
        .start()?;

    node.kill_containerd();
    task.write_stdin("\n");
    node.write("/run/steps/go", "");
    eventually("both have exited", || {
        node.processes()
            .iter()
            .all(|process| !process.command.contains("last words"))
    });
    node.start_containerd();

    assert_eq!(task.wait()?, 31);
    assert_eq!(
        task.pids()?,
        [],
        "only the restarting daemon is told of the dead process"
    );
    let output = task.finish()?;
    assert_eq!((output.status, &*output.stdout), (31, "last words\n"));
    let output = container.finish()?;
    assert_eq!((output.status, &*output.stdout), (32, "last words\n"));
    pod.remove()?;
    node.assert_clean();
    Ok(())
}

/// Not on the stock shim, which can be left behind.
#[test]
fn a_kill_in_the_middle_of_a_start_leaves_nothing() -> Result {
    let handler = Handler::new("nvidia", Shim::Ours).option("BinaryName", FaultyRunc::PATH);
    let node = Node::builder().handler(handler).prepare();
    let runc = FaultyRunc::install(&node);
    node.start_containerd();
    for verb in ["create", "start"] {
        let pod = node.pod().run()?;
        let sibling = pod.script("sleep 1000").start()?;
        let container = pod.script("sleep 1000").create()?;
        runc.hold(verb);
        std::thread::scope(|scope| {
            scope.spawn(|| container.start().unwrap_err());
            runc.wait_until_holding(verb);
            node.kill_containerd();
        });
        runc.mend();
        node.start_containerd();

        assert_eq!(sibling.status()?.state(), ContainerState::ContainerRunning);
        assert_eq!(pod.script("exit 5").run()?.status, 5);
        pod.remove()?;
        node.assert_clean();
    }
    Ok(())
}

#[test]
fn a_kill_in_the_middle_of_a_first_create_leaves_nothing() {
    let node = Node::start();
    let runc = FaultyRunc::install(&node);
    let task = runc.script("sleep 1000").define();
    runc.hold("create");
    std::thread::scope(|scope| {
        scope.spawn(|| task.create().unwrap_err());
        runc.wait_until_holding("create");
        node.kill_containerd();
    });
    node.start_containerd();
    runc.mend();
    // containerd may have taken the task over. If not, nobody but the shim can end it.
    if task.kill(9).is_ok() {
        task.wait().and_then(|_| task.delete()).unwrap();
    }
    node.assert_clean();
}

/// Not on the stock shim, which keeps them for as long as their container.
#[test]
fn execs_that_cri_forgets_at_a_restart_finish_and_leave_nothing() -> Result {
    let node = Node::start();
    node.write("/run/steps/.keep", "");
    let pod = node.pod().host_network().run()?;
    let container = pod
        .script("exec sleep 1000")
        .mount("/run/steps", "/steps", false)
        .start()?;
    let files = node.list(node.bundle(&container.id));
    // The second writes more than its pipes hold.
    std::thread::scope(|scope| {
        for lines in [1, 200_000] {
            let script = format!(
                "cd /steps; touch up-{lines}; until [ -e go ]; do sleep 0.01; done; seq {lines} && touch done-{lines}"
            );
            let container = &container;
            scope.spawn(move || container.exec(&["sh", "-c", &script]).unwrap_err());
        }
        eventually("both run", || node.list("/run/steps").len() == 3);
        node.restart_containerd();
    });
    node.write("/run/steps/go", "");
    eventually("both finish", || node.list("/run/steps").len() == 6);
    eventually("their files are gone", || {
        node.list(node.bundle(&container.id)) == files
    });
    pod.remove()?;
    node.assert_clean();
    Ok(())
}
