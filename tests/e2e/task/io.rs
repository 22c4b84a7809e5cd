//! Standard streams, in every mode.

use std::io::Read;

use testnode::{Io, Node, Result, eventually};

on_both_nodes!(
    no_byte_is_lost_at_exit,
    stdin_is_copied_until_it_is_closed,
    a_client_can_detach_and_attach,
    a_terminal_resizes_and_interrupts,
    a_terminal_is_drained_at_exit,
    null_streams_are_dev_null,
    a_file_gets_both_streams,
    a_logging_program_gets_both_streams,
    a_bad_address_fails_the_create,
    pipes_belong_to_the_io_user,
    a_long_cri_log_is_whole,
);

pub fn sequence(last: u32, line_end: &str) -> String {
    (1..=last)
        .map(|number| format!("{number}{line_end}"))
        .collect()
}

/// Keeps megabytes out of a failure's message.
#[track_caller]
pub fn assert_same(actual: &str, expected: &str) {
    let first = actual
        .bytes()
        .zip(expected.bytes())
        .position(|(a, b)| a != b);
    assert!(
        actual == expected,
        "{} bytes for {}, first difference at {first:?}",
        actual.len(),
        expected.len()
    );
}

/// containerd's client library stops reading when a delete returns. Its own suite tests that with
/// `TestContainerExecLargeOutputWithTTY`, which the stock shim passes by being slower than the reader.
#[test]
fn a_delete_waits_for_a_client_that_is_still_reading() -> Result {
    let node = Node::start();
    let idle = node.idle_task().start()?;
    for (io, line_end) in [(Io::Output, "\n"), (Io::Terminal, "\r\n")] {
        let process = idle.spawn(&["seq", "60"], &io)?;
        process.wait()?;
        let (mut stdout, mut read) = (process.stdout(), String::new());
        std::thread::scope(|scope| {
            let delete = scope.spawn(|| process.delete());
            let mut byte = [0];
            while !delete.is_finished() && stdout.read(&mut byte).unwrap() == 1 {
                read.push(byte[0].into());
                // A pause for each byte makes the reader slower than a delete that does not wait.
                std::thread::sleep(std::time::Duration::from_nanos(1));
            }
            delete.join().unwrap()
        })?;
        assert_same(&read, &sequence(60, line_end));
    }
    idle.stop()?;
    node.assert_clean();
    Ok(())
}

fn no_byte_is_lost_at_exit(node: &Node) -> Result {
    let script = "seq 300000; seq 200000 >&2";
    let idle = node.idle_task().start()?;
    for output in [
        node.script(script).run()?,
        idle.exec(&["sh", "-c", script])?,
    ] {
        assert_same(&output.stdout, &sequence(300_000, "\n"));
        assert_same(&output.stderr, &sequence(200_000, "\n"));
    }
    // Output that is still in the pipes when the process has gone.
    let late = node.script("seq 15000").start()?;
    late.wait()?;
    assert_same(&late.finish()?.stdout, &sequence(15_000, "\n"));
    idle.stop().map(drop)
}

fn stdin_is_copied_until_it_is_closed(node: &Node) -> Result {
    let bytes: Vec<u8> = (0..3_000_000u32).map(|index| (index % 251) as u8).collect();
    let task = node.script("cat").io(Io::Interactive).start()?;
    let exec = task.spawn(&["cat"], &Io::Interactive)?;
    for process in [&exec, &*task] {
        let echoed = std::thread::scope(|scope| {
            let reader = scope.spawn(|| process.stdout().read_to_end());
            process.write_stdin(&bytes);
            process.close_stdin().map(|()| reader.join().unwrap())
        })?;
        assert!(echoed == bytes, "{} bytes came back", echoed.len());
        process.finish()?.success();
    }
    Ok(())
}

fn a_client_can_detach_and_attach(node: &Node) -> Result {
    let script = "while read -r line; do echo \"got $line\"; done; echo end";
    let mut task = node.script(script).io(Io::Interactive).start()?;
    task.write_stdin("one\n");
    task.stdout().read_until("got one\n");
    let pid = task.state()?.pid;
    // With no client, stdin must stay open and output must be kept.
    task.reattach(|| drop(node.sh(&format!("echo meanwhile >/proc/{pid}/fd/1"))));
    assert_eq!(task.stdout().read_until("\n"), "meanwhile\n");
    task.write_stdin("two\n");
    task.close_stdin()?;
    assert_eq!(task.finish()?.success(), "got two\nend\n");
    Ok(())
}

fn a_terminal_resizes_and_interrupts(node: &Node) -> Result {
    let script = "trap 'exit 6' INT; while read -r _; do stty size; done";
    let task = node.script(script).io(Io::Terminal).start()?;
    let exec = task.spawn(&["sh", "-c", script], &Io::Terminal)?;
    for process in [&exec, &*task] {
        assert!(process.state()?.terminal);
        for (width, height) in [(100, 40), (61, 17)] {
            process.resize(width, height)?;
            process.write_stdin("\n");
            process
                .stdout()
                .read_until(&format!("{height} {width}\r\n"));
        }
        process.write_stdin("\x03");
        assert_eq!(process.finish()?.status, 6);
    }
    Ok(())
}

fn a_terminal_is_drained_at_exit(node: &Node) -> Result {
    let output = node.script("seq 50000").io(Io::Terminal).run()?;
    assert_same(&output.success(), &sequence(50_000, "\r\n"));
    Ok(())
}

fn null_streams_are_dev_null(node: &Node) -> Result {
    let script =
        "for fd in 0 1 2; do [ /proc/$$/fd/$fd -ef /dev/null ] || exit 1; done; seq 100000";
    node.script(script).io(Io::Null).run()?.success();
    Ok(())
}

fn a_file_gets_both_streams(node: &Node) -> Result {
    let path = "/var/log/new folder/task.log";
    let io = Io::Uri("file:///var/log/new%20folder/task.log".into());
    node.script("seq 100000").io(io.clone()).run()?.success();
    let idle = node.idle_task().start()?;
    // It stays alive, because the stock shim can close the file on stderr when stdout ends.
    idle.spawn(&["sh", "-c", "echo from an exec >&2; exec sleep 1000"], &io)?;
    eventually("the exec's line is there", || {
        node.read(path).ends_with("exec\n")
    });
    assert_same(
        &node.read(path),
        &(sequence(100_000, "\n") + "from an exec\n"),
    );
    assert_eq!(
        node.sh(&format!("stat -c %a '{path}' /var/log/new*")),
        "644\n755\n"
    );
    idle.stop().map(drop)
}

/// Ignores SIGTERM, as a logger must that wants to write out what it has read.
const LOGGER: &str = r#"#!/bin/sh
trap '' TERM
echo "$1 $CONTAINER_NAMESPACE $CONTAINER_ID" >"$2.about"
exec 5>&-
cat <&4 >"$2.err" &
cat <&3 >"$2.out"
wait
"#;

fn a_logging_program_gets_both_streams(node: &Node) -> Result {
    node.write_program("/opt/logger", LOGGER);
    let uri = |name| format!("binary:///opt/logger?--to=%2Frun%2F{name}");
    let task = node
        .script("seq 100000; echo problem >&2")
        .io(Io::Uri(uri("pipes")))
        .start()?;
    task.finish()?.success();
    assert_eq!(
        node.read("/run/pipes.about"),
        format!("--to k8s.io {}\n", task.id)
    );
    assert_same(&node.read("/run/pipes.out"), &sequence(100_000, "\n"));
    assert_eq!(node.read("/run/pipes.err"), "problem\n");

    node.script("tty")
        .io(Io::TerminalUri(uri("terminal")))
        .run()?
        .success();
    eventually("the terminal's output is logged", || {
        node.read("/run/terminal.out") == "/dev/pts/0\r\n"
    });
    Ok(())
}

fn a_bad_address_fails_the_create(node: &Node) -> Result {
    for (uri, named) in [
        ("gopher://nowhere", "gopher"),
        ("binary:///no/such/logger", "/no/such/logger"),
        ("file:///proc/no/folder", "/proc/no"),
    ] {
        let error = node
            .script("true")
            .io(Io::Uri(uri.into()))
            .run()
            .unwrap_err();
        assert!(error.message().contains(named), "{error}");
        node.assert_clean();
    }
    Ok(())
}

fn pipes_belong_to_the_io_user(node: &Node) -> Result {
    let task = node
        .idle_task()
        .io(Io::Interactive)
        .options(|options| (options.io_uid, options.io_gid) = (7, 8));
    let task = task.create()?;
    let groups = node.sh(&format!(
        "stat -L -c %g /proc/{}/fd/[012]",
        task.state()?.pid
    ));
    // runc hands the pipes to the process's user, and leaves their group.
    assert_eq!(groups, "8\n8\n8\n");
    task.start()?;
    task.kill(9)?;
    assert_eq!(task.stdout().read(&mut [0]).unwrap(), 0);
    task.finish().map(drop)
}

fn a_long_cri_log_is_whole(node: &Node) -> Result {
    let pod = node.pod().run()?;
    let output = pod
        .script("seq 50000; head -c 100000 /dev/zero | tr '\\0' x >&2; echo >&2")
        .run()?;
    assert_same(&output.stdout, &sequence(50_000, "\n"));
    assert_same(&output.stderr, &("x".repeat(100_000) + "\n"));
    pod.remove()
}
