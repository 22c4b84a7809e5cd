//! The mounts that the pass makes in runc's place.

use testnode::images::{self, multiarch};
use testnode::{Driver, Layer, Node, Result, Task};

use super::*;

/// The mount table without the numbers that differ between containers. It comes twice: in order,
/// without the kernel's trees, which the runtime may get to first, and then whole and sorted.
const TABLE: &str = "table() { grep -v -e ' / / ' -e cgroup /proc/self/mountinfo | cut -d' ' -f4- | sed 's/\\(master\\|shared\\):[0-9]*/\\1/'; }
    table | grep -Ev '^[^ ]* /(dev|proc|sys)'; table | sort";

/// Whether runc was asked to make the mount at this destination.
fn runc_mounts(node: &Node, task: &Task, destination: &str) -> bool {
    let config: Value =
        serde_json::from_str(&node.read(node.bundle(&task.id) + "/config.json")).unwrap();
    config["mounts"]
        .as_array()
        .unwrap()
        .iter()
        .any(|mount| mount["destination"] == destination)
}

#[test]
fn a_container_cannot_tell_who_made_its_mounts() -> Result {
    on_new_and_old_kernels(Driver::Generated, |node| {
        node.sh("mkdir -p /opt/volume/inner /opt/strict; echo inside >/opt/volume/file
            mount -t tmpfs tmpfs /opt/volume/inner; mount -t tmpfs -o noexec,noatime tmpfs /opt/strict");
        let covering = || {
            Layer::new()
                // A deep volume that covers some of the driver's files, and one that lands in another.
                .symlink("/a/b/c/d/e/covers", "/etc/vulkan")
                .symlink("/a/b/c/d/e/f/g", "/a/b/c/d/e/shown")
        };
        let dangling = || {
            Layer::new()
                .symlink("/usr/share/glvnd", "/dangling/so/far")
                .symlink("/usr/bin/nvidia-debugdump", "../../made/here")
        };
        let script = format!(
            "{TABLE}; ls /etc/vulkan /a/b/c/d/e/shown; stat -c '%n %a %u' /made /dangling/so/far 2>&1 || true"
        );
        let view = |runtime: &str, shortcuts: bool| -> Result<String> {
            node.write(SETTINGS, format!("shortcuts = {shortcuts}\n"));
            // crun makes no mount point behind a link that dangles.
            let image = match runtime {
                "runc" => images::debian().layer(covering()).layer(dangling()),
                _ => images::debian().layer(covering().folder("/etc/vulkan")),
            };
            let task = with_gpu(node, &image, &script)
                .binary(runtime)
                .spec(|config| config["linux"]["rootfsPropagation"] = "rslave".into())
                .bind("/opt/volume", "/a/b/c/d/e/covers", "ro,rprivate")
                .bind("/opt/volume", "/a/b/c/d/e/shown", "rw,rprivate")
                .bind("/opt/strict", "/inherits", "rprivate")
                .bind("/opt/volume", "/follows", "rw,rslave")
                .bind("/opt/strict", "/a/b/c/d/e/replaces", "nosuid")
                .bind("/opt/volume/file", "/a/b/c/d/e/f/g/file", "ro,noexec")
                .start()?;
            assert_eq!(runc_mounts(node, &task, "/usr/bin/nvidia-smi"), !shortcuts);
            Ok(task.finish()?.success())
        };
        for runtime in runtimes(node) {
            let by_the_pass = view(&runtime, true)?;
            assert!(
                by_the_pass.contains(&format!(
                    " {}/libcuda.so.550.163.01 ro,nosuid,nodev",
                    multiarch()
                )),
                "{by_the_pass}"
            );
            assert_eq!(by_the_pass, view(&runtime, false)?, "{runtime}");
        }
        node.sh("umount /opt/volume/inner /opt/strict");
        Ok(())
    })
}

#[test]
fn an_image_cannot_steer_a_mount_into_proc_or_onto_the_root() -> Result {
    let node = node(Driver::Mokka);
    for (link, target, reason) in [
        ("/usr/bin/nvidia-smi", "/proc/uptime", "/proc"),
        ("/var/lib/nvml-mock/fabric-state", "/proc", "/proc"),
        ("/var/lib/nvml-mock/fabric-state", "/", "root itself"),
    ] {
        let image = images::debian().layer(Layer::new().symlink(link, target));
        let error = with_gpu(&node, &image, "true").run().unwrap_err();
        let (_, cause) = error
            .message()
            .split_once("a link in the image")
            .unwrap_or_else(|| panic!("{error}"));
        assert!(cause.contains(reason), "{error}");
    }
    node.assert_clean();
    Ok(())
}

#[test]
fn a_volume_with_bidirectional_propagation_leaves_the_nodes_mounts_alone() -> Result {
    let node = node(Driver::Generated);
    // criu, in another test, can change the options of the machine's cgroup2 superblock.
    let mounts = || -> Vec<String> {
        let without_options = |mount: &String| Some(mount.rsplit_once(' ')?.0.into());
        node.mounts().iter().filter_map(without_options).collect()
    };
    let others = |task: &Task| {
        let root = format!(" {}/rootfs ", node.bundle(&task.id));
        Vec::from_iter(mounts().into_iter().filter(|mount| !mount.contains(&root)))
    };
    node.sh("mkdir /opt/shared");
    let before = mounts();
    for (source, target) in [("/opt/shared", "/shared"), ("/run", "/run"), ("/", "/host")] {
        let task = with_gpu(&node, &images::debian(), "nvidia-smi -L; exec sleep 1000")
            .bind(source, target, "rshared")
            .spec(|spec| spec["linux"]["rootfsPropagation"] = "rshared".into())
            .start()?;
        assert_eq!(
            task.stdout().read_until("\n"),
            Driver::Generated.listing(&[1])
        );
        assert_eq!(others(&task), before, "{source}");
        task.stop()?;
        assert_eq!(mounts(), before, "{source}");
    }
    node.assert_clean();
    Ok(())
}

#[test]
fn a_gpu_container_is_restored_with_its_mounts_and_libraries_with_criu() -> Result {
    let node = node(Driver::Generated);
    node.install(settings::criu(), "/usr/local/bin/criu");
    let image = images::debian().layer(images::cuda_compat("550"));
    // A restore can cut busybox's sleep short.
    let script = "echo ready; while :; do sleep 1000; done";
    // criu would need iptables to lock a network namespace.
    let container = || with_gpu(&node, &image, script).share_namespace("network", None);
    let view = "nvidia-smi -L; /load libcuda.so.1 libnvidia-opticalflow.so; cat /etc/nvidia/*/*; grep -c nvidia /proc/self/mountinfo";

    let task = container().start()?;
    task.stdout().read_until("ready\n");
    assert!(!runc_mounts(&node, &task, "/usr/bin/nvidia-smi"));
    let before = task.exec(&["sh", "-ec", view])?.success();
    crate::task::checkpoint::checkpoint(&node, &task, true)?;
    task.finish()?;

    // On a fresh snapshot, which has none of what the first pass wrote.
    let restored = container()
        .options(|options| options.criu_image_path = crate::task::checkpoint::IMAGE.into())
        .start()?;
    assert_eq!(restored.exec(&["sh", "-ec", view])?.success(), before);
    restored.stop()?;
    node.assert_clean();
    Ok(())
}
