//! runc's options, and the settings for the shim's own process.

use testnode::{FaultyRunc, Handler, Node, Result, Shim, settings};

on_both_shims!(
    a_handlers_options_reach_runc,
    the_shims_oom_score_is_just_above_containerds,
    core_scheduling_is_set_up_or_refused,
);
on_both_nodes!(task_options_reach_runc, the_shim_moves_to_its_cgroup);

fn a_handlers_options_reach_runc(shim: Shim) -> Result {
    let handler = Handler::new("custom", shim)
        .option("BinaryName", FaultyRunc::PATH)
        .option("Root", "/run/other");
    let node = Node::builder().shim(shim).handler(handler).start();
    let runc = FaultyRunc::install(&node);
    let pod = node.pod().handler("custom").run()?;
    let container = pod.script("sleep 1000").start()?;
    container.exec(&["true"])?.success();
    let mut ids = [&*pod.id, &container.id];
    ids.sort_unstable();
    assert_eq!(node.list("/run/other/k8s.io"), ids);
    pod.remove()?;

    let calls = runc.calls();
    assert!(
        calls.iter().any(|call| call.contains(" exec ")),
        "{calls:#?}"
    );
    for call in calls
        .iter()
        .filter(|call| !call.ends_with("features") && !call.ends_with("version"))
    {
        assert!(call.contains("--root /run/other/k8s.io "), "{call}");
    }
    assert_eq!(node.list("/run/other/k8s.io"), [""; 0]);
    node.assert_clean();
    Ok(())
}

fn task_options_reach_runc(node: &Node) -> Result {
    let runc = FaultyRunc::install(node);
    let flags = ["--systemd-cgroup", "--no-pivot", "--no-new-keyring"];
    // Only the arguments matter, and the machine may have no systemd.
    runc.fail("create");
    for is_set in [false, true] {
        let task = runc.script("true").options(|options| {
            (
                options.systemd_cgroup,
                options.no_pivot_root,
                options.no_new_keyring,
            ) = (is_set, is_set, is_set);
        });
        task.run().unwrap_err();
        let calls = runc.calls();
        let create = calls
            .iter()
            .rfind(|call| call.contains(" create "))
            .unwrap();
        assert_eq!(
            flags.map(|flag| create.contains(flag)),
            [is_set; 3],
            "{create}"
        );
    }
    Ok(())
}

fn the_shim_moves_to_its_cgroup(node: &Node) -> Result {
    let cgroup = format!("/{}/shims", node.name());
    let folder = format!(
        "/sys/fs/cgroup/{}{cgroup}",
        if settings::cgroup_v2() { "" } else { "memory" }
    );
    node.sh(&format!("mkdir -p {folder}"));
    let task = node
        .idle_task()
        .options(|options| options.shim_cgroup = cgroup.clone())
        .start()?;
    assert!(node.cgroup_of(node.shim_pid(), "memory").ends_with(&cgroup));
    task.exec(&["true"])?.success();
    assert!(
        node.cgroup_of(node.shim_pid(), "memory").ends_with(&cgroup),
        "it moved again"
    );
    task.stop()?;
    testnode::eventually("the cgroup is empty", || {
        node.run(&["rmdir", &folder]).status == 0
    });
    Ok(())
}

fn the_shims_oom_score_is_just_above_containerds(shim: Shim) -> Result {
    let node = Node::builder()
        .shim(shim)
        .launcher("choom -n 200 --")
        .start();
    let task = node
        .idle_task()
        .spec(|spec| spec["process"]["oomScoreAdj"] = 700.into())
        .start()?;
    let score = |pid: u32| node.read(format!("/proc/{pid}/oom_score_adj"));
    assert_eq!(
        [score(node.shim_pid()), score(task.state()?.pid)],
        ["201\n", "700\n"]
    );
    task.stop()?;
    node.assert_clean();
    Ok(())
}

fn core_scheduling_is_set_up_or_refused(shim: Shim) -> Result {
    let node = Node::builder()
        .shim(shim)
        .launcher("env SCHED_CORE=1")
        .start();
    let probe = settings::fixture("probe");
    let cookie = |pid: u32| {
        node.run(&[&probe.to_string_lossy(), "cookie", &pid.to_string()])
            .success()
    };
    let trace = node.trace(node.containerd_pid().unwrap(), &["-e", "trace=prctl"]);
    let task = node.idle_task().start();
    let calls = trace.finish();
    assert!(calls.contains("PR_SCHED_CORE_CREATE"), "{calls}");

    if cookie(0) == "0\n" {
        let task = task?;
        assert_ne!(cookie(node.shim_pid()), "0\n");
        assert_eq!(cookie(task.state()?.pid), cookie(node.shim_pid()));
        task.stop()?;
    } else {
        // This kernel or CPU has no core scheduling. A pod must not run without its isolation.
        let error = task.err().expect("it ran without core scheduling");
        assert!(error.message().contains("core"), "{error}");
    }
    node.assert_clean();
    Ok(())
}
