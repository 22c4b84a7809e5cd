//! The shim's pause process beside the runtime's.

use std::collections::BTreeMap;

use k8s_cri::v1::{Int64Value, NamespaceMode};
use testnode::{Node, Pod, PodBuilder, Result, eventually, settings};

use super::{pid_of, runtime_knows};

const STATUS_LINES: &str =
    "Name|Umask|[UG]id|Groups|Sig(Blk|Ign|Cgt)|Cap...|NoNewPrivs|Seccomp|Cpus_allowed";
const UNIT_PROPERTIES: &str = "Slice,ActiveState,Delegate,DefaultDependencies,DevicePolicy,\
    CPUAccounting,MemoryAccounting,TasksAccounting,TasksMax,MemoryMax,CPUQuotaPerSecUSec";

fn is_crun() -> bool {
    settings::runc().ends_with("crun")
}

/// All that can be seen of a pause process, with the pod's own names taken out.
fn describe(node: &Node, pod: &Pod) -> BTreeMap<&'static str, String> {
    let pid = pid_of(node, &pod.id);
    let sh = |script: &str| node.sh(&format!("cd /proc/{pid}; {script}"));
    let unified = settings::cgroup_v2();
    // The holder's session and process id, as it sees them.
    let ids = sh("awk '/^NS(pid|sid)/ { print $NF }' status");
    let namespaces = "for n in cgroup ipc mnt net pid user uts; do
        [ $(readlink ns/$n) = $(readlink /proc/1/ns/$n) ] || echo $n; done";
    let mut seen = BTreeMap::from([
        (
            "status",
            sh(&format!("grep -E '^({STATUS_LINES}):' status")),
        ),
        ("ids", ids),
        ("program", sh("readlink exe cwd; tr '\\0' ' ' <cmdline")),
        ("limits", sh("cat limits oom_score_adj")),
        ("own namespaces", sh(namespaces)),
        // On v1, systemd takes runc's pause process out of its device cgroup. crun uses a subgroup.
        (
            "cgroups",
            sh("grep -v :devices: cgroup | sed 's|/container$||'"),
        ),
    ]);
    let cpu = node.cgroup_of(pid, "cpu");
    let (file, property) = match unified {
        true => ("cpu.weight", "CPUWeight,IOAccounting"),
        false => ("cpu.shares", "CPUShares"),
    };
    seen.insert("cpu", node.read(format!("{cpu}/{file}")));
    // crun gives systemd other properties than runc does.
    if node.has_systemd_cgroups() && !is_crun() {
        let unit = format!("cri-containerd-{}.scope", pod.id);
        let show = format!("show {unit} --property {UNIT_PROPERTIES},{property}");
        seen.insert("unit", node.systemctl(&show));
    }
    let uid = pod.uid();
    for text in seen.values_mut() {
        *text = (text.replace(&pod.id, "ID").replace(uid, "UID"))
            .replace(&uid.replace('-', "_"), "UID");
    }
    seen
}

fn with_everything(pod: PodBuilder) -> PodBuilder {
    let pod = pod.security(|security| {
        security.run_as_user = Some(Int64Value { value: 1000 });
        security.run_as_group = Some(Int64Value { value: 2000 });
        security.supplemental_groups = vec![7, 3000];
    });
    pod.config(|config| {
        config.hostname = "the-pods-name".into();
        let sysctls = [
            ("net.ipv4.ip_local_port_range", "2000 3000"),
            ("kernel.shm_rmid_forced", "1"),
            ("fs.mqueue.msg_max", "17"),
        ];
        let sysctls = sysctls.map(|(name, value)| (name.into(), value.into()));
        config.linux.get_or_insert_default().sysctls = sysctls.into();
    })
}

fn as_root_on_the_nodes_network(pod: PodBuilder) -> PodBuilder {
    (pod.host_network())
        .namespaces(|namespaces| namespaces.ipc = NamespaceMode::Node.into())
        .security(|security| security.run_as_user = Some(Int64Value { value: 0 }))
}

#[test]
fn it_looks_as_the_runtimes_does_also_after_a_reload() -> Result {
    let node = Node::start();
    let shapes: [fn(PodBuilder) -> PodBuilder; 3] =
        [|pod| pod, with_everything, as_root_on_the_nodes_network];
    let mut pairs = Vec::new();
    for shape in shapes {
        let ours = shape(node.pod()).run()?;
        let unit = format!("cri-containerd-{}.scope", ours.id);
        eventually("systemd has started the scope", || {
            !node.has_systemd_cgroups() || node.run(&["systemctl", "is-active", &unit]).status == 0
        });
        let theirs = shape(node.pod()).handler("runc").run()?;
        assert!(!runtime_knows(&node, &ours.id), "{}", node.log());
        assert!(runtime_knows(&node, &theirs.id));
        let theirs_is_set_up =
            || !describe(&node, &theirs)["status"].contains("SigCgt:\t0000000000000000");
        eventually("the runtime's pause has set itself up", theirs_is_set_up);
        pairs.push([ours, theirs]);
    }
    for reload in [false, true] {
        if reload {
            node.daemon_reload();
        }
        for [ours, theirs] in &pairs {
            assert_eq!(describe(&node, ours), describe(&node, theirs));
        }
    }
    let settings = "hostname; cd /proc/sys; cat net/ipv4/ip_local_port_range kernel/shm_rmid_forced fs/mqueue/msg_max";
    for pod in &pairs[1] {
        let output = pod.script(settings).run()?;
        assert_eq!(output.success(), "the-pods-name\n2000\t3000\n1\n17\n");
    }
    pairs.iter().flatten().try_for_each(Pod::remove)?;
    node.assert_clean();
    Ok(())
}

#[test]
fn it_is_in_its_cgroup_from_birth_or_else_is_moved_there() -> Result {
    let node = Node::builder().systemd_cgroups(false).start();
    // The shim's threads fall back to `clone` too.
    for refuse in ["trace=clone3", "inject=clone3:error=ENOSYS"] {
        let trace = node.trace(
            node.containerd_pid().unwrap(),
            &["-e", "trace=clone3", "-e", refuse],
        );
        let pod = node.pod().host_network().run()?;
        drop(trace.finish());
        assert!(!runtime_knows(&node, &pod.id), "{}", node.log());
        let cgroups = node.sh(&format!("cat /proc/{}/cgroup", pid_of(&node, &pod.id)));
        assert!(
            cgroups
                .lines()
                .all(|line| line.ends_with(&pod.id) || is_crun() && line.starts_with("0::")),
            "{cgroups}"
        );
        pod.remove()?;
    }
    node.assert_clean();
    Ok(())
}

#[test]
fn a_workload_in_its_pid_namespace_finds_nothing_of_the_host() -> Result {
    let node = Node::start();
    let pod = (node.pod())
        .namespaces(|namespaces| namespaces.pid = NamespaceMode::Pod.into())
        .security(|security| (security.privileged, security.seccomp) = (true, None))
        .run()?;
    assert!(!runtime_knows(&node, &pod.id), "{}", node.log());
    let script = "cd /proc/1; ls -A root/; cut -d ' ' -f 5,6 mountinfo | cut -d , -f 1-3
        for fd in fd/*; do readlink $fd | cut -d : -f 1; done; grep ^Seccomp: status
        orphan=$(sleep 1000 >/dev/null & echo $!); kill $orphan
        while [ -e /proc/$orphan ]; do sleep 0.01; done; echo reaped";
    let spy = pod.script(script).security(|security| {
        security
            .capabilities
            .get_or_insert_default()
            .add_capabilities = vec!["SYS_PTRACE".into()];
    });
    assert_eq!(
        spy.run()?.success(),
        "pause\n/ ro,nosuid,nodev\npipe\npipe\npipe\nSeccomp:\t2\nreaped\n"
    );
    if !settings::cgroup_v2() {
        let devices = node.cgroup_of(pid_of(&node, &pod.id), "devices");
        let allowed = node.read(format!("{devices}/devices.list"));
        assert!(["", "c 1:3 r\n"].contains(&&*allowed), "{allowed}");
    }

    // It ends as a pause process does, and takes its PID namespace along.
    let sleeper = pod.script("exec sleep 1000").start()?;
    node.kill(pid_of(&node, &pod.id), "TERM");
    assert_eq!(sleeper.finish()?.status, 137);
    eventually("the pod is not ready", || !pod.is_ready().unwrap());
    pod.remove()?;
    node.assert_clean();
    Ok(())
}

#[test]
fn it_answers_the_task_api_or_says_what_it_lacks() -> Result {
    let node = Node::start();
    let pod = node.pod().run()?;
    node.restart_containerd();
    assert!(pod.is_ready()?);
    let ps = node.ctr(&["task", "ps", &pod.id]).success();
    let pids: Vec<_> = ps
        .lines()
        .skip(1)
        .map(|line| line.split(' ').next())
        .collect();
    assert_eq!(pids, [Some(&*pid_of(&node, &pod.id).to_string())]);
    let metrics = node.ctr(&["task", "metrics", &pod.id]).success();
    assert!(metrics.contains("pids.current"), "{metrics:?}");
    for words in [
        &["pause", &pod.id][..],
        &["exec", "--exec-id", "e", &pod.id, "/pause"],
    ] {
        let refusal = node.ctr(&[&["task"], words].concat()).stderr;
        assert!(refusal.contains("sandbox-shortcut = false"), "{refusal}");
    }
    pod.script("true").run()?.success();
    pod.remove()?;
    node.assert_clean();
    Ok(())
}
