//! What each call does in each state.

use containerd_client::types::v1::Status;
use containerd_shim::protos::protobuf::Message;
use containerd_shim::protos::shim::oci::ProcessDetails;
use serde_json::json;
use testnode::{Io, Node, Process, Result, Task};
use tonic::Code;

on_both_nodes!(
    calls_on_a_task_give_the_stock_codes,
    calls_on_an_exec_give_the_stock_codes,
    a_task_goes_through_its_states,
    pause_freezes_and_wait_goes_on,
    a_paused_task_can_be_killed,
    pids_lists_processes_and_names_execs,
    a_failed_exec_leaves_the_task_alone,
);

type Call<T> = (&'static str, fn(&T) -> Result);

fn outcome(result: Result) -> String {
    format!(
        "{:?}",
        result.map_or_else(|error| error.code(), |()| Code::Ok)
    )
}

/// Ends a task in whatever state it is.
fn discard(task: &Task) {
    let _ = task.resume();
    let _ = task.kill(9);
    let _ = task.wait();
    let _ = task.delete();
}

fn table(rows: &[String]) -> String {
    rows.iter().map(|row| format!("\n{row}")).collect()
}

fn calls_on_a_task_give_the_stock_codes(node: &Node) -> Result {
    let states: [Call<Task>; 4] = [
        ("created", |_| Ok(())),
        ("running", |task| task.start().map(drop)),
        ("paused", |task| task.start().and_then(|_| task.pause())),
        ("stopped", |task| {
            task.start()
                .and_then(|_| task.kill(9))
                .and_then(|()| task.wait().map(drop))
        }),
    ];
    let calls: [Call<Task>; 11] = [
        ("create", |task| task.create().map(drop)),
        ("start", |task| task.start().map(drop)),
        ("pause", |task| task.pause()),
        ("resume", |task| task.resume()),
        ("kill", |task| task.kill(28)),
        ("delete", |task| task.delete().map(drop)),
        ("exec", |task| {
            task.add_exec("extra", &["true"], &Io::Null).map(drop)
        }),
        ("update", |task| {
            task.update(&json!({"pids": {"limit": 50}}))
        }),
        ("pids", |task| task.pids().map(drop)),
        ("resize", |task| task.resize(80, 24)),
        ("close", |task| task.close_stdin()),
    ];
    let mut rows = Vec::new();
    for (name, call) in calls {
        let mut row = format!("{name}:");
        for (_, reach) in states {
            let task = node.idle_task().create()?;
            reach(&task)?;
            row += &format!(" {}", outcome(call(&task)));
            discard(&task);
        }
        rows.push(row);
    }
    // The columns are created, running, paused and stopped.
    let expected = "
create: AlreadyExists AlreadyExists AlreadyExists AlreadyExists
start: Ok Unknown Unknown Unknown
pause: Unknown Ok Unknown Unknown
resume: Unknown Unknown Ok Unknown
kill: Ok Ok Ok NotFound
delete: Ok Unknown Unknown Ok
exec: Ok Ok Unknown Unknown
update: Ok Ok Ok Unknown
pids: Ok Ok Ok Ok
resize: Ok Ok Ok Ok
close: Ok Ok Ok Ok";
    assert_eq!(table(&rows), expected);
    Ok(())
}

fn calls_on_an_exec_give_the_stock_codes(node: &Node) -> Result {
    fn stop(exec: &Process) -> Result {
        exec.start()?;
        exec.kill(9)?;
        exec.wait().map(drop)
    }
    let states: [Call<Process>; 4] = [
        ("added", |_| Ok(())),
        ("running", |exec| exec.start().map(drop)),
        ("stopped", stop),
        ("deleted", |exec| {
            stop(exec).and_then(|()| exec.delete().map(drop))
        }),
    ];
    let calls: [Call<Process>; 6] = [
        ("state", |exec| exec.state().map(drop)),
        ("start", |exec| exec.start().map(drop)),
        ("kill", |exec| exec.kill(28)),
        ("delete", |exec| exec.delete().map(drop)),
        ("resize", |exec| exec.resize(80, 24)),
        ("close", |exec| exec.close_stdin()),
    ];
    let task = node.idle_task().start()?;
    let mut rows = Vec::new();
    for (name, call) in calls {
        let mut row = format!("{name}:");
        for (state, reach) in states {
            let exec = task.add_exec(&format!("{name}-{state}"), &["sleep", "1000"], &Io::Null)?;
            reach(&exec)?;
            row += &format!(" {}", outcome(call(&exec)));
        }
        rows.push(row);
    }
    // The columns are added, running, stopped and deleted.
    let expected = "
state: Ok Ok Ok NotFound
start: Ok Unknown Unknown NotFound
kill: FailedPrecondition Ok NotFound NotFound
delete: Ok Unknown Ok NotFound
resize: Ok Ok Unknown NotFound
close: Ok Ok Ok NotFound";
    assert_eq!(table(&rows), expected);

    let duplicate = task.add_exec("state-added", &["true"], &Io::Null);
    assert_eq!(outcome(duplicate.map(drop)), "AlreadyExists");
    // The stock shim counts an exec that was started twice as exiting twice, and can then panic on
    // the init's exit. So this task ends with its shim.
    let mut events = node.events();
    node.kill(node.shim_pid(), "KILL");
    events.until(&task.id, "delete");
    Ok(())
}

fn a_task_goes_through_its_states(node: &Node) -> Result {
    let task = node
        .script("echo ran; read -r _; exit 42")
        .io(Io::Interactive)
        .define();
    let pid = task.create()?;
    let created = task.state()?;
    assert_eq!((created.status(), created.pid), (Status::Created, pid));
    assert_eq!(
        [&created.stdin, &created.stdout],
        [&task.request.stdin, &task.request.stdout]
    );
    assert!(
        node.read(format!("/proc/{pid}/cmdline"))
            .ends_with("init\0"),
        "it ran before the start"
    );

    assert_eq!(task.start()?, pid);
    task.stdout().read_until("ran\n");
    assert_eq!(task.status()?, Status::Running);

    std::thread::scope(|scope| {
        let waiters = [(); 3].map(|()| scope.spawn(|| task.wait().unwrap()));
        task.write_stdin("\n");
        assert_eq!(waiters.map(|waiter| waiter.join().unwrap()), [42; 3]);
    });
    let stopped = task.state()?;
    assert_eq!(
        (stopped.status(), stopped.exit_status, task.wait()?),
        (Status::Stopped, 42, 42)
    );
    assert!(stopped.exited_at.is_some_and(|time| time.seconds > 0));

    let deleted = task.delete()?;
    assert_eq!(
        (deleted.pid, deleted.exit_status, deleted.exited_at),
        (pid, 42, stopped.exited_at)
    );
    assert_eq!(task.state().unwrap_err().code(), Code::NotFound);
    Ok(())
}

fn pause_freezes_and_wait_goes_on(node: &Node) -> Result {
    let task = node
        .script("read -r _; exit 5")
        .io(Io::Interactive)
        .start()?;
    let exec = task.spawn(&["sleep", "1000"], &Io::Null)?;
    task.pause()?;
    assert_eq!(
        (task.status()?, exec.status()?),
        (Status::Paused, Status::Paused)
    );
    let cgroup = node.cgroup_of(task.state()?.pid, "freezer");
    let state = node.sh(&format!(
        "cat {cgroup}/freezer.state 2>/dev/null || cat {cgroup}/cgroup.freeze"
    ));
    assert!(["FROZEN\n", "1\n"].contains(&&*state), "{state}");

    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| task.wait());
        task.write_stdin("\n");
        assert_eq!(task.status()?, Status::Paused);
        task.resume()?;
        assert_eq!(waiter.join().unwrap()?, 5);
        assert_eq!(exec.wait()?, 137);
        task.delete().map(drop)
    })
}

fn a_paused_task_can_be_killed(node: &Node) -> Result {
    let task = node.idle_task().start()?;
    task.pause()?;
    task.kill_all(9)?;
    // Whether runc thaws a frozen cgroup for SIGKILL depends on its version.
    let _ = task.resume();
    assert_eq!(task.finish()?.status, 137);
    Ok(())
}

fn pids_lists_processes_and_names_execs(node: &Node) -> Result {
    let task = node.script("sleep 1000 & echo forked; wait").start()?;
    task.stdout().read_until("forked\n");
    let exec = task.spawn(&["sleep", "1000"], &Io::Null)?;

    let processes = task.pids()?;
    assert_eq!(processes.len(), 3, "{processes:?}");
    assert!(
        processes
            .iter()
            .any(|process| Ok(process.pid) == task.state().map(|state| state.pid).map_err(drop))
    );
    let named: Vec<_> = processes
        .iter()
        .filter_map(|process| Some((process.pid, process.info.as_ref()?)))
        .map(|(pid, info)| {
            (
                pid,
                ProcessDetails::parse_from_bytes(&info.value)
                    .unwrap()
                    .exec_id,
            )
        })
        .collect();
    assert_eq!(named, [(exec.state()?.pid, exec.exec_id.clone())]);
    task.stop().map(drop)
}

fn a_failed_exec_leaves_the_task_alone(node: &Node) -> Result {
    let task = node.idle_task().start()?;
    for io in [Io::Output, Io::Terminal] {
        let exec = task.add_exec("missing", &["/no/such/program"], &io)?;
        std::thread::scope(|scope| {
            let waiter = scope.spawn(|| exec.wait());
            let error = exec.start().unwrap_err();
            assert!(error.message().contains("/no/such/program"), "{error}");
            waiter.join().unwrap()
        })?;
        exec.delete()?;
    }
    assert_eq!(task.exec(&["sh", "-c", "exit 9"])?.status, 9);
    task.stop().map(drop)
}
