//! A kernel as old as CentOS 7's, as far as system calls go.

use testnode::{Driver, Image, Node, Result, Shim, settings};

/// `copy_file_range` on x86-64. After it come `statx`, pidfds, the new mount API and `openat2`.
const FIRST_MISSING: u32 = 326;

fn old_node(shim: Shim, driver: Driver) -> Node {
    let launcher = format!("/opt/probe without-syscalls-from {FIRST_MISSING}");
    let node = Node::builder()
        .shim(shim)
        .driver(driver)
        .launcher(&launcher)
        .prepare();
    node.install(settings::fixture("probe"), "/opt/probe");
    node.start_containerd();
    node
}

on_both_shims!(everything_works_without_the_newer_system_calls);

fn everything_works_without_the_newer_system_calls(shim: Shim) -> Result {
    let node = old_node(shim, Driver::Mokka);
    // The filter is inherited, so what a container lacks, the shim and its hook lack too.
    let (open_tree, fsopen, pidfd_open, openat2) = ("428", "430", "434", "437");
    let command = ["probe", "syscall", open_tree, fsopen, pidfd_open, openat2];
    assert_eq!(
        node.task(&Image::busybox(), &command).run()?.success(),
        "ENOSYS\n".repeat(4)
    );
    super::runtimes::exercise(&node, "runc")
}

#[test]
fn every_hook_works_without_the_newer_system_calls() -> Result {
    let node = old_node(Shim::Ours, Driver::Generated);
    let pod = node.pod().run()?;
    let script = "nvidia-smi -L; readlink /usr/lib/*-linux-gnu/libcuda.so; ldconfig -p | grep -c 'libcuda.so.1 '";
    let container = pod
        .container(&Image::debian(), &["sh", "-c", script])
        .gpus("5");
    assert_eq!(
        container.run()?.success(),
        Driver::Generated.listing(&[5]) + "libcuda.so.1\n1\n"
    );
    pod.remove()?;
    node.assert_clean();
    Ok(())
}
