//! Processes that end at awkward moments, or in unusual ways.

use containerd_client::types::v1::Status;
use testnode::{Image, Io, Node, Result, eventually};

on_both_nodes!(
    an_instant_exit_follows_its_start,
    death_by_a_real_time_signal_is_reported,
    a_task_that_dies_before_its_start_is_stopped,
    an_exit_among_starting_execs_loses_none,
);

fn an_instant_exit_follows_its_start(node: &Node) -> Result {
    let mut events = node.events();
    let idle = node.idle_task().group("pod").start()?;
    events.until(&idle.id, "start");
    for _ in 0..15 {
        let task = node
            .task(&Image::busybox(), &["false"])
            .group("pod")
            .start()?;
        assert_eq!(
            events.until(&task.id, "exit"),
            ["create", "start", "exit 1"]
        );
        assert_eq!(task.finish()?.status, 1);

        let exec = idle.add_exec("quick", &["false"], &Io::Null)?;
        exec.start()?;
        assert_eq!(
            events.until(&idle.id, "exit"),
            ["exec-added quick", "exec-started quick", "exit quick 1"]
        );
        assert_eq!(exec.finish()?.status, 1);
    }
    idle.stop().map(drop)
}

fn death_by_a_real_time_signal_is_reported(node: &Node) -> Result {
    for signal in [34, 40, 64] {
        // The first process of a PID namespace would ignore the signal.
        let task = node
            .script("echo up; exec sleep 1000")
            .share_namespace("pid", None)
            .start()?;
        let exec = task.spawn(&["sh", "-c", "echo up; exec sleep 1000"], &Io::Output)?;
        for process in [&exec, &*task] {
            process.stdout().read_until("up\n");
            process.kill(signal)?;
            assert_eq!(process.finish()?.status, 128 + signal);
        }
    }
    Ok(())
}

fn a_task_that_dies_before_its_start_is_stopped(node: &Node) -> Result {
    let task = node.script("echo ran").create()?;
    node.kill(task.state()?.pid, "KILL");
    eventually("it shows as stopped", || {
        task.status().unwrap() == Status::Stopped
    });
    task.start().unwrap_err();
    let output = task.finish()?;
    assert_eq!((output.status, &*output.stdout), (137, ""));
    Ok(())
}

fn an_exit_among_starting_execs_loses_none(node: &Node) -> Result {
    let mut events = node.events();
    for round in 0..6 {
        let task = node.script("read -r _; exit 9").io(Io::Interactive);
        let task = if round % 2 == 0 {
            task
        } else {
            task.share_namespace("pid", None)
        }
        .start()?;
        let execs = (0..6)
            .map(|number| task.add_exec(&format!("e{number}"), &["sleep", "1000"], &Io::Null));
        let execs = execs.collect::<Result<Vec<_>>>()?;
        let started: Vec<_> = std::thread::scope(|scope| {
            let starts: Vec<_> = execs
                .iter()
                .map(|exec| scope.spawn(move || exec.start().map(|_| exec)))
                .collect();
            events.until(&task.id, "exec-added e5");
            // The exit comes earlier in some rounds than in others.
            eventually("some have started", || {
                starts.iter().filter(|start| start.is_finished()).count() >= round / 2
            });
            task.write_stdin("\n");
            starts
                .into_iter()
                .filter_map(|start| start.join().unwrap().ok())
                .collect()
        });

        let seen = events.until(&task.id, "exit 9");
        for exec in started {
            let status = exec.wait()?;
            assert_ne!(status, 0);
            let position = |event: String| seen.iter().position(|other| *other == event);
            let start = position(format!("exec-started {}", exec.exec_id));
            let exit = position(format!("exit {} {status}", exec.exec_id));
            assert!(
                start.is_some() && start < exit,
                "{} in {seen:?}",
                exec.exec_id
            );
        }
        assert_eq!(task.finish()?.status, 9);
    }
    Ok(())
}
