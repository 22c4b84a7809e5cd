//! Any sandbox but the ordinary one goes to the runtime, with the reason in the log.

use serde_json::{Value, json};
use testnode::{FaultyRunc, Image, Io, Layer, Node, Result, TaskBuilder, eventually, settings};

use super::{FALLBACK, runtime_knows};

/// The config that CRI writes for a sandbox, to be used without its pod.
fn ordinary_config(node: &Node) -> Result<Value> {
    let pod = node.pod().host_network().run()?;
    let text = node.read(format!("{}/config.json", node.bundle(&pod.id)));
    let mut config: Value = serde_json::from_str(&text).unwrap();
    pod.remove()?;
    config["annotations"] = json!({"io.kubernetes.cri.container-type": "sandbox"});
    let mounts = config["mounts"].as_array_mut().unwrap();
    mounts.retain(|mount| mount["type"] != "bind");
    Ok(config)
}

fn sandbox<'a>(node: &'a Node, image: &Image, ordinary: &Value) -> TaskBuilder<'a> {
    node.task(image, &[]).io(Io::Null).spec(|config| {
        let cgroup = config["linux"]["cgroupsPath"].take();
        *config = ordinary.clone();
        config["linux"]["cgroupsPath"] = cgroup;
    })
}

#[track_caller]
fn assert_falls_back(node: &Node, sandbox: TaskBuilder, reason: &str) -> Result {
    let task = sandbox.create()?;
    assert!(runtime_knows(node, &task.id), "{reason}");
    eventually(&format!("the log says {reason}"), || {
        let is_it = |line: &str| {
            line.contains(FALLBACK) && line.contains(&task.id) && line.contains(reason)
        };
        node.log().lines().any(is_it)
    });
    task.stop().map(drop)
}

#[test]
fn an_unusual_config_goes_to_the_runtime() -> Result {
    let node = Node::start();
    let ordinary = ordinary_config(&node)?;
    let sandbox = || sandbox(&node, &Image::pause(), &ordinary);
    let unchanged = sandbox().start()?;
    assert!(!runtime_knows(&node, &unchanged.id), "{}", node.log());
    assert_eq!(unchanged.stop()?.status, 137);

    let limit = json!([{"type": "RLIMIT_NOFILE", "soft": 99, "hard": 99}]);
    let namespaces = |kinds: &[&str]| kinds.iter().map(|kind| json!({"type": kind})).collect();
    let forbids_mmap = json!([{"names": ["mmap"], "action": "SCMP_ACT_LOG"}]);
    let cases: [(&str, Value, &str); 13] = [
        (
            "/hooks",
            json!({"poststop": [{"path": "/bin/true"}]}),
            "`hooks`",
        ),
        ("/linux/fromTheFuture", json!(1), "`fromTheFuture`"),
        ("/linux/resources/pids", json!({"limit": 99}), "`pids`"),
        ("/process/rlimits", limit, "`rlimits`"),
        ("/process/args", json!(["/pause", "-x"]), "its command"),
        ("/process/noNewPrivileges", json!(false), "gain privileges"),
        ("/root/readonly", json!(false), "writable"),
        ("/mounts/3/destination", json!("/mnt"), "a mount at"),
        ("/linux/resources/devices/0/allow", json!(true), "a device"),
        (
            "/linux/namespaces",
            namespaces(&["mount", "ipc"]),
            "the node's PID",
        ),
        (
            "/linux/namespaces",
            namespaces(&["mount", "pid", "network"]),
            "new network",
        ),
        (
            "/annotations/org.systemd.property.TimeoutStopUSec",
            json!("uint64 9000000"),
            "annotation",
        ),
        (
            "/linux/seccomp",
            json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": forbids_mmap}),
            "allow mmap",
        ),
    ];
    for (pointer, value, reason) in cases {
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        let edited = sandbox().spec(|config| config.pointer_mut(parent).unwrap()[key] = value);
        assert_falls_back(&node, edited, reason)?;
    }
    assert_falls_back(&node, sandbox().io(Io::Output), "a stream")?;
    let keeps_keyring = sandbox().options(|options| options.no_new_keyring = true);
    assert_falls_back(&node, keeps_keyring, "NoNewKeyring")?;
    FaultyRunc::install(&node);
    assert_falls_back(
        &node,
        sandbox().binary(FaultyRunc::PATH),
        "not a known runc",
    )?;
    node.assert_clean();
    Ok(())
}

#[test]
fn another_program_goes_to_the_runtime() -> Result {
    let node = Node::start();
    let ordinary = ordinary_config(&node)?;
    let read = |path| std::fs::read(path).unwrap();
    let probe = read(settings::fixture("probe"));
    // This one passes for a pause program until it runs.
    let mut impostor = probe.clone();
    let text = b"/proc/self/exe";
    let place = impostor.windows(text.len()).position(|part| part == text);
    impostor[place.unwrap()..][..text.len()].copy_from_slice(b"pause.c v0.0.0");
    for (name, program, reason) in [
        ("other", probe, "lacks the version text"),
        (
            "dynamic",
            read(settings::fixture("nvidia-smi")),
            "not a static native program",
        ),
        ("impostor", impostor, "exited at once"),
    ] {
        let image = Image::scratch(name).layer(Layer::new().program("/pause", program));
        assert_falls_back(&node, sandbox(&node, &image, &ordinary), reason)?;
    }
    node.assert_clean();
    Ok(())
}

#[test]
fn the_runtime_reports_a_step_that_fails_for_it_too() {
    let node = Node::start();
    for (name, value, reason) in [
        (
            "net.ipv4.ip_local_port_range",
            "x",
            "ip_local_port_range: Invalid argument",
        ),
        ("kernel.panic", "x", "it sets the sysctl"),
    ] {
        let pod = node.pod().config(|config| {
            config.linux.get_or_insert_default().sysctls = [(name.into(), value.into())].into();
        });
        let error = pod.run().map(drop).unwrap_err();
        assert!(
            error.message().contains("OCI runtime create failed"),
            "{error}"
        );
        eventually("the log says why", || node.log().contains(reason));
        node.assert_clean();
    }
}

#[test]
fn either_setting_turns_it_off() -> Result {
    let node = Node::start();
    for setting in ["shortcuts", "sandbox-shortcut"] {
        node.write("/etc/cdi-shim/config.toml", format!("{setting} = false\n"));
        let pod = node.pod().host_network().run()?;
        assert!(runtime_knows(&node, &pod.id), "{setting}");
        pod.remove()?;
    }
    node.assert_clean();
    Ok(())
}
