//! A disk is full, or slow.

use containerd_client::types::v1::Status;
use testnode::{Driver, Image, Io, Node, Result, eventually};

on_both_nodes!(
    a_full_log_disk_does_not_hold_up_the_task,
    a_slow_unmount_holds_up_no_sibling
);

fn gpu_task(node: &Node) -> testnode::Task<'_> {
    node.task(&Image::debian(), &["nvidia-smi", "-L"])
        .env("NVIDIA_VISIBLE_DEVICES=2")
        .define()
}

fn run(task: &testnode::Task) -> Result {
    task.create()?;
    if let Err(error) = task.start() {
        task.stop()?;
        return Err(error);
    }
    assert_eq!(task.finish()?.success(), Driver::Mokka.listing(&[2]));
    Ok(())
}

/// Gives the bundles one more page or inode at a time, so that each write in turn is the one to fail.
#[test]
fn a_full_state_disk_fails_the_create_cleanly_at_every_step() {
    let node = Node::builder().driver(Driver::Mokka).start();
    let bundles = "/run/containerd/io.containerd.runtime.v2.task";
    for (option, unit) in [("size", 4096), ("nr_inodes", 1)] {
        let fits = (2..64).find(|steps| {
            node.sh(&format!(
                "mount -t tmpfs -o {option}={} tmpfs {bundles}",
                steps * unit
            ));
            let result = run(&gpu_task(&node));
            if let Err(error) = &result {
                let cause = error.message().to_lowercase();
                assert!(cause.contains("no space left"), "{option} {steps}: {cause}");
            }
            eventually("only the small disk is left", || node.leaks().len() == 1);
            node.sh(&format!("umount {bundles}"));
            result.is_ok()
        });
        assert!(fits.is_some_and(|steps| steps > 4), "{option}: {fits:?}");
        node.assert_clean();
    }
}

#[test]
fn on_a_full_image_disk_a_container_still_gets_its_gpu() -> Result {
    let node = Node::builder().driver(Driver::Mokka).start();
    let task = gpu_task(&node);
    // Below what is used is refused, so shrink the disk to a little more and fill the rest.
    let size = "$(($(df -k --output=used /var/lib/containerd | tail -1) + 512))k";
    node.sh(&format!("mount -o remount,size={size} /var/lib/containerd"));
    node.sh("! cat /dev/zero >/var/lib/containerd/filler 2>/dev/null");
    run(&task)?;
    eventually("the log has a warning", || {
        node.log().contains("No space left on device")
    });
    node.assert_clean();
    Ok(())
}

fn a_full_log_disk_does_not_hold_up_the_task(node: &Node) -> Result {
    node.sh("mount --mkdir -t tmpfs -o size=16k tmpfs /run/small");
    let script = "trap '' PIPE; seq 100000 & exec sleep 1000";
    let task = node
        .script(script)
        .io(Io::Uri("file:///run/small/log".into()))
        .start()?;
    eventually("the disk is full", || {
        node.read("/run/small/log").len() == 16 << 10
    });
    task.exec(&["true"])?.success();
    assert_eq!(task.stop()?.status, 137);
    Ok(())
}

fn a_slow_unmount_holds_up_no_sibling(node: &Node) -> Result {
    let sibling = node
        .script("cat")
        .group("pod")
        .io(Io::Interactive)
        .start()?;
    let slow = node.script("exit 3").group("pod").start()?;
    slow.wait()?;
    // Only the shim's own calls: strace lets go of each runc.
    let delay = [
        "-b",
        "execve",
        "-e",
        "trace=umount2",
        "-e",
        "inject=umount2:delay_enter=30s:when=1",
    ];
    let trace = node.trace(node.shim_pid(), &delay);

    std::thread::scope(|scope| {
        let delete = scope.spawn(|| slow.delete());
        eventually("the unmount has begun", || {
            trace.text().contains("umount2(")
        });
        let mut rounds = 0;
        eventually("the unmount has ended", || {
            sibling.write_stdin("alive\n");
            sibling.stdout().read_until("alive\n");
            assert_eq!(sibling.status().unwrap(), Status::Running);
            assert_eq!(sibling.exec(&["echo", "exec"]).unwrap().success(), "exec\n");
            rounds += 1;
            trace.text().contains("(DELAYED)")
        });
        trace.finish();
        // A shim that was held up would finish one round, after the unmount.
        assert!(rounds > 2, "{rounds} rounds");
        assert_eq!(delete.join().unwrap()?.exit_status, 3);
        sibling.stop().map(drop)
    })
}
