//! Other runtimes behind `BinaryName`.

use std::path::PathBuf;

use serde_json::json;
use testnode::{Driver, FaultyRunc, Handler, Image, Io, Node, Result, Shim, settings};

/// Takes a task through every call that involves the runtime, and then runs a GPU pod.
pub fn exercise(node: &Node, binary: &str) -> Result {
    let script = "trap 'exit 7' TERM; echo up; sleep 1000 & wait";
    let task = node.script(script).binary(binary).start()?;
    task.stdout().read_until("up\n");
    assert_eq!(task.exec(&["sh", "-c", "exit 3"])?.status, 3);
    assert!(
        task.spawn(&["tty"], &Io::Terminal)?
            .finish()?
            .success()
            .starts_with("/dev/pts/")
    );
    task.pause()?;
    task.resume()?;
    task.update(&json!({"pids": {"limit": 40}}))?;
    assert_eq!(task.metrics()?["pids.limit"], 40);
    assert_eq!(task.pids()?.len(), 2);
    let sleeper = task.spawn(&["sleep", "1000"], &Io::Null)?;
    sleeper.kill(15)?;
    assert_eq!(sleeper.finish()?.status, 143);
    task.kill(15)?;
    assert_eq!(task.finish()?.status, 7);

    let error = node
        .task(&Image::busybox(), &["/no/such/program"])
        .binary(binary)
        .run()
        .unwrap_err();
    assert!(error.message().contains("/no/such/program"), "{error}");
    if node.shim() == Shim::Ours {
        let gpu = node
            .task(&Image::debian(), &["nvidia-smi", "-L"])
            .env("NVIDIA_VISIBLE_DEVICES=3");
        assert_eq!(
            gpu.binary(binary).run()?.success(),
            Driver::Mokka.listing(&[3])
        );
    }
    node.assert_clean();
    Ok(())
}

on_both_shims!(every_runc_works, every_crun_works);

/// Each version of a runtime in the cache.
fn builds(runtime: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(settings::cache().join(runtime))
        .unwrap()
        .flatten();
    let versions = entries.filter(|entry| entry.file_name() != "default");
    let builds: Vec<_> = versions.map(|entry| entry.path().join(runtime)).collect();
    assert!(!builds.is_empty(), "no {runtime} in the cache");
    builds
}

fn exercise_builds(node: &Node, runtime: &str) -> Result {
    // One path for all, as when a package is upgraded.
    let path = format!("/opt/{runtime}");
    builds(runtime).iter().try_for_each(|build| {
        println!("{build:?}");
        node.install(build, &path);
        exercise(node, &path)
    })
}

fn every_runc_works(shim: Shim) -> Result {
    exercise_builds(
        &Node::builder().shim(shim).driver(Driver::Mokka).start(),
        "runc",
    )
}

fn every_crun_works(shim: Shim) -> Result {
    let node = Node::builder().shim(shim).driver(Driver::Mokka).start();
    exercise_builds(&node, "crun")
}

#[test]
fn nvidias_wrapper_is_bypassed() -> Result {
    let wrapper = "/usr/bin/nvidia-container-runtime";
    let handler = Handler::new("nvidia", Shim::Ours).option("BinaryName", wrapper);
    let node = Node::builder()
        .driver(Driver::Mokka)
        .handler(handler)
        .prepare();
    node.write_program(wrapper, "#!/bin/sh\ntouch /run/wrapper-ran\nexit 1\n");
    node.start_containerd();
    let run_gpu_pod = || {
        let pod = node.pod().run()?;
        let container = pod
            .container(&Image::debian(), &["nvidia-smi", "-L"])
            .gpus("0");
        assert_eq!(container.run()?.success(), Driver::Mokka.listing(&[0]));
        pod.remove()
    };
    run_gpu_pod()?;

    // The wrapper would take the first of its configured runtimes that exists.
    let runc = FaultyRunc::install(&node);
    node.write(
        "/etc/nvidia-container-runtime/config.toml",
        "[nvidia-container-runtime]\nruntimes = [\"docker-runc\", \"faulty-runc\", \"runc\"]\n",
    );
    run_gpu_pod()?;
    assert_eq!(
        runc.calls()
            .iter()
            .filter(|call| call.contains(" create "))
            .count(),
        2
    );
    assert!(!node.exists("/run/wrapper-ran"));
    node.assert_clean();
    Ok(())
}
