//! Where runtimes differ in what they have done by the time that they start the pass.

use testnode::images::{self, multiarch};
use testnode::{Driver, Result};

use super::*;

#[test]
fn masked_and_read_only_paths_hold_over_any_mount() -> Result {
    let node = node(Driver::Generated);
    node.write("/opt/volume/inner/secret", "shown");
    let script = "cat $0/inner/secret 2>/dev/null || echo masked; touch $0/new 2>/dev/null || echo read-only";
    let image = images::debian().layer(testnode::Layer::new().symlink("/link", "/a/b/c/d/e"));
    for runtime in runtimes(&node) {
        // Where the volume is mounted, and the name by which the config protects it.
        for (volume, named) in [
            (
                "/sys/devices/virtual/mem/null",
                "/sys/devices/virtual/mem/null",
            ),
            ("/a/b/c/d/e", "/a/b/c/d/e"),
            ("/a/b/c/d/e", "/link"),
        ] {
            let task = node
                .task(&image, &["sh", "-c", script, volume])
                .env(REQUEST);
            let task = task
                .binary(&runtime)
                .bind("/opt/volume", volume, "rw,rprivate");
            let task = task.spec(|config| {
                push(
                    &mut config["linux"]["maskedPaths"],
                    format!("{named}/inner").into(),
                );
                push(&mut config["linux"]["readonlyPaths"], named.into());
            });
            assert_eq!(
                task.run()?.success(),
                "masked\nread-only\n",
                "{runtime} {named}"
            );
        }
    }
    node.assert_clean();
    Ok(())
}

#[test]
fn a_read_only_root_gets_its_libraries_and_stays_read_only() -> Result {
    let node = node(Driver::Generated);
    let script = "/load libcuda.so.1; /busybox cat /etc/nvidia/*/* >/dev/null; /busybox touch /new 2>&1 || true";
    for runtime in runtimes(&node) {
        for shortcuts in [true, false] {
            node.write(SETTINGS, format!("shortcuts = {shortcuts}"));
            let task = with_gpu(&node, &images::rhel(), script);
            let task = task
                .binary(&runtime)
                .spec(|config| config["root"]["readonly"] = true.into());
            let folder = multiarch();
            assert_eq!(
                task.run()?.success(),
                format!(
                    "libcuda.so.1 => {folder}/libcuda.so.550.163.01\ntouch: /new: Read-only file system\n"
                ),
                "{runtime} {shortcuts}"
            );
        }
    }
    node.assert_clean();
    Ok(())
}

/// gVisor reads the mounts from the config, and never sees those that a hook makes.
#[test]
fn a_runtime_that_runs_no_hooks_still_has_every_mount() -> Result {
    let node = node(Driver::Generated);
    node.write("/opt/volume/file", "kept\n");
    let script = r#"#!/bin/sh
        for word; do
            [ "$last" != --bundle ] || sed -i 's/"createContainer"/"ignored"/' "$word/config.json"
            last=$word
        done
        exec runc "$@""#;
    node.write_program("/opt/other", script);
    let task = with_gpu(
        &node,
        &images::debian(),
        "test -s /usr/bin/nvidia-smi; cat /a/b/c/d/e/file",
    );
    let task = task
        .binary("/opt/other")
        .bind("/opt/volume", "/a/b/c/d/e", "ro");
    assert_eq!(task.run()?.success(), "kept\n");
    node.assert_clean();
    Ok(())
}

/// As under a containerd in a user namespace, which may not lift what the host's mounts restrict.
#[test]
fn a_mount_keeps_the_restrictions_that_the_kernel_has_locked() {
    let node = node(Driver::Generated);
    node.sh("mkdir -p /opt/strict /opt/bundle/rootfs; mount -t tmpfs -o nosuid,nodev,noatime tmpfs /opt/strict");
    let read_only = json!({"source": "/opt/strict", "destination": "/volume", "restrictions": 1});
    let input =
        json!({"bundle": "/opt/bundle", "root": "/opt/bundle/rootfs", "mounts": [read_only]});
    let script = "containerd-shim-cdi-v2 prepare-root v1 \"$0\" && grep rootfs/volume /proc/self/mountinfo | cut -d' ' -f6";
    let output = node.run(&["unshare", "-Urm", "sh", "-c", script, &input.to_string()]);
    assert_eq!(output.success(), "ro,nosuid,nodev,noatime\n");
}

/// crun before 1.17 takes a broken pipe for a failed hook, and the pass can be quicker than crun.
#[test]
fn the_pass_waits_to_be_handed_the_container_s_state() {
    let node = node(Driver::Generated);
    node.sh("mkdir /opt/root");
    let pass = r#"containerd-shim-cdi-v2 prepare-root v1 '{"bundle":"/opt","root":"/opt/root"}'"#;
    node.sh(&format!(
        "(sleep 0.3; echo state; touch /opt/handed) | {pass}; test -e /opt/handed"
    ));
}

#[test]
fn the_copy_of_the_driver_s_parameters_has_the_container_s_selinux_label() {
    let label = "system_u:object_r:container_file_t:s0:c1,c2";
    let node = node(Driver::Generated);
    node.sh("mount -t tmpfs tmpfs /proc/driver");
    node.write("/proc/driver/nvidia/params", "ModifyDeviceFiles: 1\n");
    // The kernel may have no SELinux, so this runtime only looks at the file.
    let script = r#"#!/bin/sh
        for word; do
            [ "$last" != --bundle ] || stat -c %C "$word/nvidia-params" >/run/label
            last=$word
        done
        exit 1"#;
    node.write_program("/opt/looks", script);
    let task = with_gpu(&node, &images::debian(), "true").binary("/opt/looks");
    assert!(
        task.spec(|config| config["linux"]["mountLabel"] = label.into())
            .run()
            .is_err()
    );
    assert_eq!(node.read("/run/label").trim(), label);
}
