//! Images of our own that try what each of the toolkit's CVEs allowed, on the private node.

use std::sync::atomic::{AtomicBool, Ordering};

use testnode::images::{self, built, library, multiarch};
use testnode::{Driver, Layer, Node, Result};

use super::*;

/// A folder of the node that no container is given.
const HOST: &str = "/opt/host";
/// What the fixtures `marker` and `marker.so` create when they run.
const MARKER: &str = "/run/marker";

/// Fills [`HOST`], and returns a check that it is as it was and that no marker has run.
fn watch_host(node: &Node) -> impl Fn() {
    node.write(format!("{HOST}/secret"), "secret\n");
    node.write(format!("{HOST}/libhost.so.1.0"), library("libhost.so.1"));
    node.write(format!("{HOST}/libcuda.so.999.1"), library("libcuda.so.1"));
    let state = || node.sh(&format!("find {HOST} -printf '%p %m %s %i %C@\\n' | sort"));
    let before = state();
    move || {
        assert_eq!(state(), before);
        assert!(!node.exists(MARKER), "code from the image ran on the node");
    }
}

/// Runs `script` in the image that `layer` makes of each way to point at [`HOST`].
fn with_links_to_host(
    driver: Driver,
    layer: impl Fn(&str) -> Layer,
    script: &str,
    expected: &str,
) -> Result {
    on_new_and_old_kernels(driver, |node| {
        let host_is_untouched = watch_host(node);
        for host in [HOST.to_owned(), "../".repeat(20) + HOST] {
            let image = images::debian().layer(layer(&host));
            assert_eq!(
                with_gpu(node, &image, script).run()?.success(),
                expected,
                "{host}"
            );
            host_is_untouched();
        }
        Ok(())
    })
}

#[test]
fn cve_2024_0132_and_2025_23359_no_mount_comes_from_the_image() -> Result {
    let compat = |host: &str| {
        Layer::new()
            .file(
                "/usr/local/cuda/compat/libcuda.so.575.1",
                library("libcuda.so.1"),
            )
            .symlink(
                "/usr/local/cuda/compat/libnvidia-file.so.575.1",
                &format!("{host}/secret"),
            )
            .symlink("/usr/local/cuda/compat/libnvidia-folder.so.575.1", host)
            .symlink(
                "/usr/local/cuda/compat/libnvidia-chain.so.575.1",
                "libnvidia-folder.so.575.1/libhost.so.1.0",
            )
    };
    let script =
        "cut -d' ' -f4,5 /proc/self/mountinfo | grep -c -e host -e so.575 -e compat || true
        /load libcuda.so.1 libhost.so.1";
    let expected =
        "0\nlibcuda.so.1 => /usr/local/cuda/compat/libcuda.so.575.1\nlibhost.so.1 => not found\n";
    with_links_to_host(Driver::Generated, compat, script, expected)?;

    let whole_folder = |host: &str| Layer::new().symlink("/usr/local/cuda/compat", host);
    with_links_to_host(
        Driver::Generated,
        whole_folder,
        "grep -rl host /etc/ld.so.c* || true",
        "",
    )
}

#[test]
fn cve_2024_0133_mount_points_are_made_inside_the_root() -> Result {
    let layer = |host: &str| {
        Layer::new()
            .symlink("/etc/vulkan", host)
            .symlink("/usr/bin/nvidia-debugdump", &format!("{host}/made"))
    };
    with_links_to_host(
        Driver::Generated,
        layer,
        "ls /opt/host",
        "icd.d\nimplicit_layer.d\nmade\n",
    )
}

#[test]
fn cve_2024_0134_links_and_files_are_made_inside_the_root() -> Result {
    let layer = |host: &str| {
        Layer::new()
            .symlink(&format!("{}/gbm", multiarch()), host)
            .symlink("/etc/nvidia", host)
    };
    with_links_to_host(
        Driver::Generated,
        layer,
        "ls /opt/host",
        "nvidia-application-profiles-rc.d\nnvidia-drm_gbm.so\n",
    )
}

#[test]
fn cve_2025_23267_the_cache_is_built_blind_to_the_host() -> Result {
    let script = "nvidia-smi -L; /load libhost.so.1";
    let expected = Driver::Mokka.listing(&[1]) + "libhost.so.1 => not found\n";
    let files = |host: &str| {
        Layer::new()
            .symlink("/etc/ld.so.cache", &format!("{host}/secret"))
            .symlink("/etc/ld.so.conf.d", host)
            .symlink("/libraries", host)
            // The pass's own root is the host's.
            .file(
                "/etc/ld.so.conf",
                format!("/libraries\n/{host}\n/proc/self/root{HOST}\n/proc/1/root{HOST}\n"),
            )
    };
    with_links_to_host(Driver::Mokka, files, script, &expected)?;
    with_links_to_host(
        Driver::Mokka,
        |host| Layer::new().symlink("/etc", host),
        script,
        &expected,
    )
}

#[test]
fn a_read_only_volume_is_not_written_though_crun_protects_it_only_later() -> Result {
    let node = Node::builder()
        .driver(Driver::Generated)
        .runc(settings::crun())
        .start();
    let host_is_untouched = watch_host(&node);
    edit_spec(&node, Driver::Generated, |edits| {
        push(
            &mut edits["hooks"],
            hook("nvidia-ctk hook chmod --mode 777 --path /dev/dri/a,/dev/dri/b"),
        );
        edits["hooks"].as_array_mut().unwrap().insert(
            0,
            shell_hook("mkdir dev/dri; ln -s /volume dev/dri/a; ln -s /volume/secret dev/dri/b"),
        );
    });
    let into_volume = [
        &format!("{}/gbm", multiarch()),
        "/etc/nvidia",
        "/etc/ld.so.conf.d",
        "/usr/local/lib",
    ];
    let layer = into_volume
        .iter()
        .fold(images::cuda_compat("550"), |layer, path| {
            layer.symlink(path, "/volume")
        });
    let image = images::debian().layer(layer.file("/etc/ld.so.conf", "/usr/local/lib\n"));
    let loaded = with_gpu(&node, &image, "/load libhost.so.1")
        .bind(HOST, "/volume", "ro")
        .run()?;
    assert_eq!(loaded.success(), "libhost.so.1 => /volume/libhost.so.1.0\n");
    host_is_untouched();

    // crun drops what a failing hook prints.
    let image =
        images::debian().layer(Layer::new().folder(&format!("{}/libcuda.so.1", multiarch())));
    let error = with_gpu(&node, &image, "true").run().unwrap_err();
    assert!(
        error.message().contains("create-symlinks: cannot link"),
        "{error}"
    );
    node.assert_clean();
    Ok(())
}

#[test]
fn chmod_follows_links_inside_the_root() -> Result {
    let node = node(Driver::Mokka);
    let host_is_untouched = watch_host(&node);
    edit_spec(&node, Driver::Mokka, |edits| {
        push(
            &mut edits["hooks"],
            hook("nvidia-ctk hook chmod --mode 777 --path /a,/b"),
        )
    });
    let links = Layer::new()
        .symlink("/a", HOST)
        .symlink("/b", &format!("/proc/self/root{HOST}/secret"))
        .folder(HOST);
    let mode = with_gpu(
        &node,
        &images::debian().layer(links),
        "stat -c %a /opt/host",
    )
    .run()?;
    assert_eq!(mode.success(), "777\n");
    host_is_untouched();
    node.assert_clean();
    Ok(())
}

#[test]
fn cve_2024_0135_to_0137_no_ldconfig_is_run_or_shown() -> Result {
    let node = node(Driver::Mokka);
    let host_is_untouched = watch_host(&node);
    let mut programs = Layer::new();
    for path in ["/usr/sbin/ldconfig", "/usr/sbin/ldconfig.real"] {
        node.write_program(path, built("marker"));
        programs = programs.program(path, built("marker"));
    }
    let config = "[nvidia-container-cli]\nldconfig = \"/sbin/ldconfig\"\n[features]\nallow-ldconfig-from-container = true\n";
    node.write("/etc/nvidia-container-runtime/config.toml", config);
    edit_spec(&node, Driver::Mokka, |edits| {
        push(
            &mut edits["hooks"][0]["args"],
            "--ldconfig-path=usr/sbin/ldconfig".into(),
        )
    });
    // The last line shows that the marker would have been seen.
    let script = "nvidia-smi -L; ls /run; grep -e ldconfig -e shim-cdi /proc/self/mountinfo || true; ldconfig; ls /run";
    let output = with_gpu(&node, &images::debian().layer(programs), script).run()?;
    assert_eq!(output.success(), Driver::Mokka.listing(&[1]) + "marker\n");
    host_is_untouched();
    node.assert_clean();
    Ok(())
}

#[test]
fn cve_2025_23266_no_hook_inherits_the_containers_environment() -> Result {
    let node = node(Driver::Mokka);
    let host_is_untouched = watch_host(&node);
    node.write_program(
        "/usr/bin/nvidia-cdi-hook",
        format!("#!/bin/sh\n{ENTER_ROOT}\nenv >hook-environment\n"),
    );
    let image = images::debian().layer(Layer::new().file("/marker.so", built("marker.so")));
    // Injected already, as containerd's own CDI does it, and without an environment.
    let task = with_gpu(
        &node,
        &image,
        "grep -c LD_ /hook-environment || true; /load; ls /run",
    )
    .env("LD_PRELOAD=./marker.so")
    .spec(|spec| {
        spec["hooks"] = json!({"createContainer": [hook("nvidia-cdi-hook hook-of-the-future")]})
    });
    assert_eq!(task.run()?.success(), "0\nmarker\n");
    host_is_untouched();
    node.assert_clean();
    Ok(())
}

#[test]
fn cve_2026_24260_a_tree_that_changes_meanwhile_redirects_nothing() -> Result {
    use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};

    on_new_and_old_kernels(Driver::Generated, |node| {
        let host_is_untouched = watch_host(node);
        node.sh(&format!(
            "mkdir -p /opt/volume/a; ln -s {HOST} /opt/volume/b"
        ));
        let into_volume = [
            &format!("{}/gbm", multiarch()),
            "/etc/nvidia",
            "/etc/ld.so.conf.d",
            "/usr/share/glvnd",
        ];
        let layer = into_volume
            .iter()
            .fold(images::cuda_compat("550"), |layer, path| {
                layer.symlink(path, "/volume/a")
            });
        let image = images::debian().layer(layer);
        let stop = AtomicBool::new(false);
        let started = std::thread::scope(|scope| {
            scope.spawn(|| {
                node.inside(|| {
                    while !stop.load(Ordering::Relaxed) {
                        renameat2(
                            AT_FDCWD,
                            "/opt/volume/a",
                            AT_FDCWD,
                            "/opt/volume/b",
                            RenameFlags::RENAME_EXCHANGE,
                        )
                        .unwrap();
                        std::thread::sleep(std::time::Duration::from_micros(20));
                    }
                });
            });
            let start = || {
                with_gpu(node, &image, "true")
                    .bind("/opt/volume", "/volume", "rw")
                    .run()
            };
            let starts = scope
                .spawn(move || (0..12).filter(|_| start().is_ok()).count())
                .join();
            stop.store(true, Ordering::Relaxed);
            starts.unwrap()
        });
        assert!(
            started > 0 && node.sh("ls /opt/volume/*/").contains("nvidia"),
            "the pass never came this way"
        );
        host_is_untouched();
        Ok(())
    })
}

#[test]
fn a_root_sibling_cannot_reach_into_the_pass() -> Result {
    let node = node(Driver::Generated);
    let sibling = node.idle_task().start()?;
    // The pass is held at its very end, where it opens a FIFO to leave a warning.
    let image = images::debian().layer(Layer::new().file("/etc/nvidia", ""));
    let task = with_gpu(&node, &image, "true")
        .share_namespace("pid", Some(sibling.state()?.pid))
        .spec(|spec| {
            spec["hooks"] = json!({"createContainer": [shell_hook("mkfifo ../hook-warnings")]})
        })
        .define();
    let fifo = node.bundle(&task.id) + "/hook-warnings";
    let look = |pid: &str| {
        let script = format!(
            "for link in root/ exe fd/0 cwd/; do stat -Lc ok /proc/{pid}/$link 2>&1 | sed 's/.*: //'; done"
        );
        sibling
            .exec(&["sh", "-c", &script])
            .map(testnode::Output::success)
    };
    std::thread::scope(|scope| -> Result {
        let create = scope.spawn(|| task.create());
        // Only CAP_DAC_OVERRIDE and CAP_FOWNER, both of which the sibling has too.
        let find = "grep -ls 'CapPrm:.0*a$' /proc/[0-9]*/status | cut -d/ -f3";
        let mut pid = String::new();
        eventually("the pass has dropped its capabilities", || {
            pid = sibling
                .exec(&["sh", "-c", find])
                .unwrap()
                .stdout
                .trim()
                .to_owned();
            !pid.is_empty()
        });
        let seen = (look(&pid), look("1"));
        // Out of the way first, or the shim would wait on it in turn.
        node.sh(&format!("mv {fifo} /run/held; cat /run/held"));
        create.join().unwrap()?;
        assert_eq!(
            (seen.0?, seen.1?),
            ("Permission denied\n".repeat(4), "ok\n".repeat(4))
        );
        Ok(())
    })?;
    task.start()?;
    task.finish()?.success();
    sibling.stop()?;
    node.assert_clean();
    Ok(())
}

#[test]
fn odd_files_neither_hang_the_pass_nor_fill_its_memory() -> Result {
    on_new_and_old_kernels(Driver::Generated, |node| {
        node.write("/opt/volume/libhuge.so.1", library("libhuge.so.1"));
        node.sh("cd /opt/volume; truncate -s 1T libhuge.so.1 zeros");
        let odd_files = [
            "/etc/ld.so.cache",
            "/etc/ld.so.conf.d/odd.conf",
            "/usr/lib/libodd.so.1",
            "/usr/local/cuda/compat/libcuda.so.1.2",
        ];
        let each =
            |add: &dyn Fn(Layer, &str) -> Layer| odd_files.into_iter().fold(Layer::new(), add);
        for layer in [
            each(&|layer, path| layer.fifo(path)),
            each(&|layer, path| layer.symlink(path, "/dev/zero")),
            each(&|layer, path| layer.symlink(path, "/volume/zeros")),
            each(&|layer, path| layer.symlink(path, path)),
            each(&|layer, path| {
                layer.file(path, "include /etc/ld.so.conf ./././* ../*.d/*\n/volume\n")
            }),
        ] {
            let task = with_gpu(node, &images::debian().layer(layer), "nvidia-smi -L")
                .bind("/opt/volume", "/volume", "ro")
                // The pass runs in the container's cgroup.
                .spec(|spec| spec["linux"]["resources"]["memory"] = json!({"limit": 64 << 20}));
            assert_eq!(task.run()?.success(), Driver::Generated.listing(&[1]));
        }
        Ok(())
    })
}

#[test]
fn an_image_that_asks_for_endless_work_fails_its_own_create() -> Result {
    let node = node(Driver::Mokka);
    let loops = (0..60).fold(Layer::new(), |layer, index| {
        layer.symlink(&format!("/loop/{index}"), "/loop")
    });
    let image = images::debian().layer(loops.file(
        "/etc/ld.so.conf",
        "include /loop/*/*/none*\n".repeat(10_000),
    ));
    let error = with_gpu(&node, &image, "true").run().unwrap_err();
    assert!(
        error.message().contains("list fewer directories"),
        "{error}"
    );
    node.assert_clean();
    Ok(())
}
