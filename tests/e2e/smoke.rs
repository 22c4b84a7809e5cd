//! A pass over the main paths. `make test` also runs these on cgroupfs, on each crun and on the
//! older containerds.

mod device_filter;

use testnode::{Driver, Image, Io, Node, Result, Shim};

on_both_nodes!(
    ctr_the_task_api_and_cri_run_a_container,
    a_pod_has_one_shim_and_survives_a_restart,
    a_terminal_works
);

fn ctr_the_task_api_and_cri_run_a_container(node: &Node) -> Result {
    let command = ["sh", "-c", "echo out; echo err >&2; exit 3"];
    let pod = node.pod().run()?;
    for output in [
        node.ctr_run(&[], &Image::busybox(), &command),
        node.task(&Image::busybox(), &command).run()?,
        pod.container(&Image::busybox(), &command).run()?,
    ] {
        assert_eq!(
            (output.status, &*output.stdout, &*output.stderr),
            (3, "out\n", "err\n")
        );
    }
    pod.remove()
}

fn a_pod_has_one_shim_and_survives_a_restart(node: &Node) -> Result {
    // On cgroup v1, systemd 252 moves the first process in a new slice out of its device cgroup.
    // containerd 1.7 then drops the stock shim's pod at a restart, so that one gets an old slice.
    let pod = match node.shim() {
        Shim::Ours => node.pod().run()?,
        Shim::Stock => node.pod().without_kubelet().run()?,
    };
    let script = "trap 'exit 7' TERM; touch /ready; sleep 1000 & wait";
    let containers = [pod.script(script).start()?, pod.script(script).start()?];
    let shim = node.shim_pid();
    assert!(
        node.shims()[0].command.starts_with(node.shim().path()),
        "{:?}",
        node.shims()
    );

    node.restart_containerd();
    assert!(pod.is_ready()?);
    assert_eq!(node.shim_pid(), shim);
    for container in &containers {
        let ready = "until [ -e /ready ]; do sleep 0.01; done; echo ready";
        assert_eq!(container.exec(&["sh", "-c", ready])?.success(), "ready\n");
        container.stop(60)?;
        assert_eq!(container.finish()?.status, 7);
    }
    assert_eq!(pod.script("echo later").run()?.success(), "later\n");
    pod.remove()
}

/// Not on the stock shim, which loses the end under containerd 1.6.20.
#[test]
fn a_log_is_whole_after_a_burst_at_exit() -> Result {
    let node = Node::start();
    let pod = node.pod().run()?;
    let log = pod.script("seq 50000").run()?.success();
    assert_eq!(log.lines().count(), 50_000);
    pod.remove()?;
    node.assert_clean();
    Ok(())
}

fn a_terminal_works(node: &Node) -> Result {
    let task = node
        .script("read -r line; tty; echo \"got $line\"")
        .io(Io::Terminal)
        .start()?;
    task.write_stdin("this\n");
    assert_eq!(
        task.finish()?.success(),
        "this\r\n/dev/pts/0\r\ngot this\r\n"
    );
    Ok(())
}

#[test]
fn a_container_gets_its_one_gpu() -> Result {
    let node = Node::builder().driver(Driver::Mokka).start();
    let request = format!("NVIDIA_VISIBLE_DEVICES={}", Driver::Mokka.uuid(2));
    let (image, command) = (Image::debian(), ["nvidia-smi", "-L"]);
    let expected = "GPU 0: NVIDIA GB300 NVL (UUID: GPU-b300b300-0000-0000-0000-000000000002)\n";

    for runtime in ["io.containerd.cdi.v2", testnode::SHIM_PATH] {
        let output = node.ctr_run(&["--runtime", runtime, "--env", &request], &image, &command);
        assert_eq!(output.success(), expected, "{runtime}");
    }
    let task = node.task(&image, &command).env(&request);
    assert_eq!(task.run()?.success(), expected);
    let pod = node.pod().run()?;
    assert_eq!(
        pod.container(&image, &command)
            .gpus(&Driver::Mokka.uuid(2))
            .run()?
            .success(),
        expected
    );
    pod.remove()?;
    node.assert_clean();
    Ok(())
}
