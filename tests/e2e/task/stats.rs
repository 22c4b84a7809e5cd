//! `Stats` and `Update`, against the cgroup's own files.

use std::collections::BTreeMap;

use k8s_cri::v1::{
    ContainerStatsRequest, LinuxContainerResources, UpdateContainerResourcesRequest,
};
use serde_json::json;
use testnode::{Node, Result, call, eventually, settings};

on_both_nodes!(
    stats_match_the_cgroup,
    update_changes_the_limits,
    cri_reads_usage_and_updates
);

const MIB: u64 = 1 << 20;
const WORK: &str =
    "head -c 8388608 /dev/zero >/dev/shm/file; i=0; while [ $i -lt 20000 ]; do i=$((i+1)); done
    echo worked; exec sleep 1000";

/// The metric, the controller and its file with one number.
const V1_FILES: [(&str, &str, &str); 11] = [
    ("cpu.usage.total", "cpuacct", "cpuacct.usage"),
    ("memory.usage.usage", "memory", "memory.usage_in_bytes"),
    ("memory.usage.limit", "memory", "memory.limit_in_bytes"),
    ("memory.usage.max", "memory", "memory.max_usage_in_bytes"),
    ("memory.usage.failcnt", "memory", "memory.failcnt"),
    ("memory.swap.limit", "memory", "memory.memsw.limit_in_bytes"),
    ("memory.swap.usage", "memory", "memory.memsw.usage_in_bytes"),
    (
        "memory.kernel.usage",
        "memory",
        "memory.kmem.usage_in_bytes",
    ),
    (
        "memory.kernel_tcp.limit",
        "memory",
        "memory.kmem.tcp.limit_in_bytes",
    ),
    ("pids.current", "pids", "pids.current"),
    ("pids.limit", "pids", "pids.max"),
];
const V2_FILES: [(&str, &str, &str); 6] = [
    ("memory.usage", "", "memory.current"),
    ("memory.usage_limit", "", "memory.max"),
    ("memory.swap_usage", "", "memory.swap.current"),
    ("memory.swap_limit", "", "memory.swap.max"),
    ("pids.current", "", "pids.current"),
    ("pids.limit", "", "pids.max"),
];

/// What the cgroup of `pid` says each metric should be. Names lose their underscores, in which
/// the kernel and the message differ.
fn from_cgroup(node: &Node, pid: u32) -> BTreeMap<String, u64> {
    let read = |controller, file| node.read(format!("{}/{file}", node.cgroup_of(pid, controller)));
    let (files, tables): (&[_], &[_]) = if settings::cgroup_v2() {
        (
            &V2_FILES,
            &[
                ("memory", "", "memory.stat"),
                ("cpu", "", "cpu.stat"),
                ("memory_events", "", "memory.events"),
            ],
        )
    } else {
        (
            &V1_FILES,
            &[
                ("memory", "memory", "memory.stat"),
                ("memory_oom_control", "memory", "memory.oom_control"),
                ("cpu.throttling", "cpu", "cpu.stat"),
            ],
        )
    };
    let mut numbers = BTreeMap::new();
    for &(prefix, controller, file) in tables {
        for (key, value) in read(controller, file)
            .lines()
            .filter_map(|line| line.split_once(' '))
        {
            let key = match key {
                "nr_periods" if !settings::cgroup_v2() => "periods",
                "nr_throttled" if !settings::cgroup_v2() => "throttled_periods",
                "hierarchical_memsw_limit" => "hierarchical_swap_limit",
                key => key,
            };
            numbers.insert(format!("{prefix}.{key}"), value.parse().unwrap());
        }
    }
    for &(metric, controller, file) in files {
        numbers.insert(
            metric.into(),
            read(controller, file).trim().parse().unwrap(),
        );
    }
    without_underscores(numbers)
}

fn without_underscores(numbers: BTreeMap<String, u64>) -> BTreeMap<String, u64> {
    numbers
        .into_iter()
        .map(|(name, number)| (name.replace('_', ""), number))
        .collect()
}

fn stats_match_the_cgroup(node: &Node) -> Result {
    let task = node.script(WORK).spec(|spec| {
        let resources = &mut spec["linux"]["resources"];
        resources["memory"] = json!({"limit": 64 * MIB, "swap": 96 * MIB});
        resources["cpu"] = json!({"quota": 50_000, "period": 100_000});
        resources["pids"] = json!({"limit": 30});
    });
    let task = task.start()?;
    task.stdout().read_until("worked\n");
    task.pause()?;
    let pid = task.state()?.pid;

    // The kernel folds its counters in lazily, so wait for a moment in which they stand still.
    let (mut expected, mut metrics) = Default::default();
    eventually("the counters are still", || {
        expected = from_cgroup(node, pid);
        metrics = without_underscores(task.metrics().unwrap());
        expected == from_cgroup(node, pid)
    });
    expected.retain(|name, _| metrics.contains_key(name));
    assert!(
        expected.len() >= 40,
        "too few of the cgroup's figures are in {metrics:#?}"
    );
    let wrong: Vec<_> = expected
        .iter()
        .filter(|&(name, number)| metrics[name] != *number)
        .collect();
    assert!(wrong.is_empty(), "{wrong:?} are not so in {metrics:#?}");
    let used: &[_] = match settings::cgroup_v2() {
        true => &[
            "cpu.usageusec",
            "cpu.nrperiods",
            "memory.usage",
            "memory.anon",
            "memory.pgfault",
            "pids.limit",
        ],
        false => &[
            "cpu.usage.total",
            "cpu.throttling.periods",
            "memory.totalrss",
            "memory.usage.usage",
            "pids.limit",
        ],
    };
    for name in used {
        assert!(metrics[*name] > 0, "{name} in {metrics:#?}");
    }
    if !settings::cgroup_v2() {
        assert!(metrics["cpu.usage.user"] + metrics["cpu.usage.kernel"] > 0);
        let per_cpu = metrics
            .iter()
            .filter(|(name, _)| name.starts_with("cpu.usage.percpu"));
        assert_eq!(
            per_cpu.map(|(_, time)| time).sum::<u64>(),
            metrics["cpu.usage.total"]
        );
    }

    task.resume()?;
    task.kill(9)?;
    task.wait()?;
    // systemd removes a scope as soon as it is empty.
    if !settings::systemd() {
        assert_eq!(
            task.metrics()?["pids.limit"],
            30,
            "stats must outlive the process"
        );
    }
    task.finish().map(drop)
}

fn limits(node: &Node, pid: u32) -> [String; 2] {
    let files = match settings::cgroup_v2() {
        true => [("", "memory.max"), ("", "cpu.max")],
        false => [
            ("memory", "memory.limit_in_bytes"),
            ("cpu", "cpu.cfs_quota_us"),
        ],
    };
    files.map(|(controller, file)| {
        let text = node.read(format!("{}/{file}", node.cgroup_of(pid, controller)));
        text.split_whitespace().next().unwrap().to_owned()
    })
}

fn update_changes_the_limits(node: &Node) -> Result {
    let task = node.idle_task().start()?;
    task.update(
        &json!({"memory": {"limit": 48 * MIB}, "cpu": {"quota": 30_000, "period": 100_000}}),
    )?;
    assert_eq!(
        limits(node, task.state()?.pid),
        [(48 * MIB).to_string(), "30000".into()]
    );

    let error = task
        .update(&json!({"cpu": {"cpus": "no-such-cpu"}}))
        .unwrap_err();
    assert!(error.message().contains("no-such-cpu"), "{error}");
    task.stop().map(drop)
}

fn cri_reads_usage_and_updates(node: &Node) -> Result {
    let pod = node.pod().run()?;
    let container = pod.script(WORK).start()?;
    eventually("the work is done", || {
        container.log().unwrap().stdout == "worked\n"
    });
    let linux = LinuxContainerResources {
        memory_limit_in_bytes: 100 << 20,
        ..Default::default()
    };
    let request = UpdateContainerResourcesRequest {
        container_id: container.id.clone(),
        linux: Some(linux),
        ..Default::default()
    };
    call(node.cri().runtime().update_container_resources(request))?;

    let request = ContainerStatsRequest {
        container_id: container.id.clone(),
    };
    let stats = call(node.cri().runtime().container_stats(request))?
        .stats
        .unwrap();
    assert!(stats.cpu.unwrap().usage_core_nano_seconds.unwrap().value > 0);
    let memory = stats.memory.unwrap();
    assert!(
        (8 * MIB..100 * MIB).contains(&memory.working_set_bytes.unwrap().value),
        "{memory:?}"
    );
    pod.remove()
}
