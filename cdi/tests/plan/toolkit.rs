//! Where `nvidia-ctk` generates the spec. A closure stands in for the program.

use std::cell::Cell;
use std::fs;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Output};

use cdi::{Access, Settings};
use serde_json::json;

use crate::fixture::{Node, SPEC, asking, assert_mentions, create, nodes};
use crate::machine::Machine;

fn node_with_toolkit() -> Node {
    let node = Node::new();
    node.link("nvidia-ctk", "/bin/false");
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

#[test]
fn only_a_choice_in_the_settings_counts_as_naming_it() {
    let node = Node::new();
    let named = |toolkit: &str, own: &str| {
        node.write("toolkit.toml", toolkit);
        node.write("own.toml", own);
        Settings::load_from(&node.path("toolkit.toml"), &node.path("own.toml")).nvidia_ctk
    };
    assert_eq!(named("[nvidia-ctk]\npath = 'nvidia-ctk'", ""), None);
    assert_eq!(
        named("[nvidia-ctk]\npath = '/opt/ctk'", "").unwrap(),
        "/opt/ctk"
    );
    assert_eq!(
        named("", "nvidia-ctk = 'nvidia-ctk'").unwrap(),
        "nvidia-ctk"
    );
}

#[test]
fn it_renews_a_stale_spec_with_the_settings_and_runs_only_where_it_could_help() {
    let mut node = node_with_toolkit();
    node.settings.driver_root = Some("/opt/driver".into());
    node.write("etc/nvidia-container-toolkit/nvidia-cdi-refresh.env", "A=b");
    node.change_spec(|spec| spec["containerEdits"]["mounts"][0]["hostPath"] = json!("/gone"));
    let runs = Cell::new(0);
    let run = |command: Command, _| {
        runs.set(runs.get() + 1);
        assert_eq!(last_value(&command, "--driver-root"), "/opt/driver");
        assert!(command.get_envs().any(|(name, _)| name == "A"));
        fs::write(last_value(&command, "--output"), node.spec().to_string()).and(exit(0, ""))
    };
    assert!(node.create_with(&asking("banana"), &run).is_err());
    assert_eq!(runs.get(), 0);
    assert_eq!(
        nodes(&node.create_with(&asking("1"), &run).unwrap()),
        "nvidia1 nvidiactl"
    );
    assert!(node.create_with(&asking("GPU-absent"), &run).is_err());
    assert_eq!(runs.get(), 1);
    assert_eq!(node.nodes(&asking("2")), "nvidia2 nvidiactl");
}

#[test]
fn a_failed_run_keeps_the_old_spec_and_says_why() {
    let fail = |outcome: &dyn Fn(&str) -> io::Result<Output>| {
        let node = node_with_toolkit();
        let before = fs::read(node.path(SPEC)).unwrap();
        let run = |command, _| outcome(last_value(&command, "--output"));
        let error = node.create_with(&asking("7"), &run).unwrap_err();
        assert_eq!(node.create(&asking("7")), Err(error.clone()));
        assert_eq!(fs::read(node.path(SPEC)).unwrap(), before);
        error.to_string()
    };
    let log = format!(
        "starting\n{}: version mismatch\nexiting\n",
        "failed to go on: ".repeat(500)
    );
    assert_mentions(
        &fail(&|_| exit(1, &log)),
        &["gpu=7", "nvidia-ctk", "version mismatch"],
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
    let run = |command: Command, _| {
        let by_uuid = last_value(&command, "--device-name-strategy") == "uuid";
        let mut spec = node.spec();
        let unwanted = if by_uuid { 0..3 } else { 3..6 };
        spec["devices"].as_array_mut().unwrap().drain(unwanted);
        fs::write(last_value(&command, "--output"), spec.to_string()).and(exit(0, ""))
    };
    node.create_with(&asking("0"), &run).unwrap();
    assert!(node.path("run/nvidia-gpu.yaml").exists());
    assert_eq!(
        node.nodes(&asking("0,GPU-abc2")),
        "nvidia0 nvidia2 nvidiactl"
    );
    assert_eq!(node.nodes(&asking("other.com/gpu=1")), "nvidia1 nvidiactl");
}

#[test]
fn unnamed_it_runs_only_for_a_driver_that_discovery_cannot_describe_in_full() {
    let machine = Machine::new(1);
    machine.link("usr/bin/nvidia-ctk", "/bin/false");
    let by_toolkit = || {
        let ran = Cell::new(false);
        let run = |command: Command, limit| {
            if !command
                .get_program()
                .to_str()
                .unwrap()
                .ends_with("nvidia-ctk")
            {
                return crate::machine::run(command, limit);
            }
            ran.set(true);
            fs::write(
                last_value(&command, "--output"),
                Node::new().spec().to_string(),
            )
            .and(exit(0, ""))
        };
        let found = cdi::generate(&machine.settings, &Access::full(&run)).unwrap();
        assert_eq!(found.spec.devices[0].name, "0");
        ran.get()
    };
    assert!(!by_toolkit());
    machine.remove("usr/bin/nvidia-smi");
    assert!(by_toolkit());
    machine.load();
    machine.remove("usr/lib64");
    assert!(by_toolkit());
}

#[test]
fn wsl_and_tegra_need_it_and_answer_to_their_plugins_names() {
    for (platform, mark, node, names) in [
        ("WSL2", "dev/dxg", "dxg", ["0", "1", "GPU-8f1e"]),
        (
            "Tegra",
            "etc/nv_tegra_release",
            "nvmap",
            ["0", "tegra", "GPU-8f1e"],
        ),
    ] {
        let mut machine = Machine::new(1);
        machine.node(mark);
        machine.settings.nvidia_ctk = Some(machine.path("ctk").display().to_string());
        assert_mentions(
            &machine.failure(),
            &[platform, "nvidia-container-toolkit-base"],
        );

        machine.link("ctk", "/bin/false");
        let edits =
            json!({"deviceNodes": [{"path": format!("/dev/{node}"), "hostPath": "/dev/null"}]});
        let spec = json!({"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": [{"name": "all", "containerEdits": edits}]});
        let runs = Cell::new(0);
        let run = |command: Command, _| {
            runs.set(runs.get() + 1);
            fs::write(last_value(&command, "--output"), spec.to_string()).and(exit(0, ""))
        };
        for by_us in [true, false] {
            for name in names {
                let plan = create(&asking(name), &machine.settings, &Access::full(&run));
                assert_eq!(nodes(&plan.unwrap()), node, "{platform} {name} {by_us}");
            }
            machine.remove("run/cdi-shim");
        }
        assert_eq!(runs.get(), 1);
    }
}
