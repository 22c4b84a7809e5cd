//! Having `nvidia-ctk` write the spec again. A closure stands in for the program.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Output};
use std::sync::Barrier;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{io, thread};

use cdi::{Error, Mode, Plan};
use serde_json::Value;

use crate::fixture::{Node, SPEC, asking, assert_mentions, nodes, push};

fn node_with_toolkit() -> Node {
    let node = Node::new();
    node.write("nvidia-ctk", "");
    fs::set_permissions(node.path("nvidia-ctk"), Permissions::from_mode(0o755)).unwrap();
    node
}

fn exit(code: i32, stderr: &str) -> io::Result<Output> {
    Ok(Output {
        status: ExitStatus::from_raw(code << 8),
        stdout: Vec::new(),
        stderr: stderr.into(),
    })
}

fn last_value<'a>(command: &'a Command, flag: &str) -> &'a str {
    let args = Vec::from_iter(command.get_args());
    let at = args.iter().rposition(|arg| *arg == flag).unwrap();
    args[at + 1].to_str().unwrap()
}

fn create(node: &Node, request: &str, runs: &AtomicU32, spec: &Value) -> Result<Plan, Error> {
    node.create_with(&asking(request), &|command, _| {
        runs.fetch_add(1, Ordering::Relaxed);
        fs::write(last_value(&command, "--output"), spec.to_string())?;
        exit(0, "")
    })
}

#[test]
fn containers_that_find_it_stale_together_share_one_run() {
    let node = node_with_toolkit();
    let mut fresh = node.spec();
    push(&mut fresh["devices"], node.device("MIG-new", &[1]));
    let (runs, barrier) = (AtomicU32::new(0), Barrier::new(8));
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                barrier.wait();
                let plan = create(&node, "MIG-new", &runs, &fresh).unwrap();
                assert_eq!(nodes(&plan), "nvidia1 nvidiactl");
            });
        }
    });
    assert_eq!(runs.into_inner(), 1);
    assert_eq!(fs::read_dir(node.path("run")).unwrap().count(), 1);
}

#[test]
fn it_runs_once_and_only_where_it_could_help() {
    let mut node = node_with_toolkit();
    let runs_for = |node: &Node, request| {
        let runs = AtomicU32::new(0);
        let error = create(node, request, &runs, &node.spec()).unwrap_err();
        assert_mentions(&error.to_string(), &["unknown CDI device"]);
        runs.into_inner()
    };
    assert_eq!(runs_for(&node, "GPU-absent"), 1);
    assert_eq!(runs_for(&node, "banana"), 0);
    node.settings.mode = Mode::Cdi;
    assert_eq!(runs_for(&node, "GPU-absent"), 0);
    assert_eq!(runs_for(&node, "runtime.nvidia.com/gpu=GPU-absent"), 1);
}

#[test]
fn a_failed_run_keeps_the_old_spec_and_says_why() {
    let node = node_with_toolkit();
    let before = fs::read(node.path(SPEC)).unwrap();
    let fail = |outcome: &dyn Fn(&str) -> io::Result<Output>| {
        let run = |command, _| outcome(last_value(&command, "--output"));
        let error = node.create_with(&asking("7"), &run).unwrap_err();
        assert_eq!(fs::read(node.path(SPEC)).unwrap(), before);
        error.to_string()
    };
    let error = fail(&|_| exit(1, "starting\nfailed to initialize NVML\n"));
    assert_mentions(
        &error,
        &[
            "nvidia.com/gpu=7",
            "nvidia-ctk",
            "failed to initialize NVML",
        ],
    );
    assert_mentions(
        &fail(&|_| Err(io::ErrorKind::TimedOut.into())),
        &["timed out"],
    );
    assert_mentions(&fail(&|_| exit(0, "")), &["wrote no spec"]);
    assert_mentions(
        &fail(&|path| fs::write(path, "kind: [").and(exit(0, ""))),
        &["bad spec"],
    );
}

#[test]
fn an_old_toolkit_is_run_once_for_each_kind_of_name() {
    let node = node_with_toolkit();
    node.write(
        SPEC,
        node.spec().to_string().replace("nvidia.com", "other.com"),
    );
    let written = cdi::generate_spec(&node.settings, &|command, _| {
        let by_uuid = last_value(&command, "--device-name-strategy") == "uuid";
        let mut spec = node.spec();
        let unwanted = if by_uuid { 0..3 } else { 3..6 };
        spec["devices"].as_array_mut().unwrap().drain(unwanted);
        fs::write(last_value(&command, "--output"), spec.to_string())?;
        exit(0, "")
    });
    assert_eq!(written, Ok(node.path("run/nvidia-gpu.yaml")));
    assert_eq!(
        node.nodes(&asking("0,GPU-abc2")),
        "nvidia0 nvidia2 nvidiactl"
    );
    assert_eq!(node.nodes(&asking("other.com/gpu=1")), "nvidia1 nvidiactl");
}
