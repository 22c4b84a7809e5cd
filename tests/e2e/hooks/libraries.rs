//! Libraries, really loaded, in each kind of image and shape of container.

use testnode::images::{self, library, multiarch};
use testnode::{Driver, Image, Layer, Node, Result};

use super::*;

/// The kinds of image, each with a library of its own where its loader finds it unaided.
fn kinds() -> Vec<(Image, String)> {
    let with_own = |(image, folder): (Image, &str)| {
        let own = format!("{folder}/libown.so.1");
        (
            image.layer(Layer::new().file(&own, library("libown.so.1"))),
            own,
        )
    };
    let multiarch = multiarch();
    let kinds = [
        (images::debian(), &*multiarch),
        (images::rhel(), "/usr/lib64"),
        (images::musl(), "/usr/local/lib"),
        (images::distroless(), &multiarch),
        (images::without_etc(), &multiarch),
    ];
    kinds.map(with_own).into()
}

/// A library of the driver that needs no libc, and the file that it must lead to.
fn driver_library(node: &Node, driver: Driver) -> (&'static str, String) {
    if driver == Driver::Generated {
        return (
            "libcuda.so.1",
            format!("{}/libcuda.so.550.163.01", multiarch()),
        );
    }
    node.write("/opt/libextra.so", library("libextra.so.1"));
    edit_spec(node, driver, |edits| {
        let options = ["ro", "nosuid", "nodev", "bind"];
        let mount = json!({"hostPath": "/opt/libextra.so", "containerPath": "/usr/lib64/libextra.so.1.2", "options": options});
        push(&mut edits["mounts"], mount);
    });
    ("libextra.so.1", "/usr/lib64/libextra.so.1.2".into())
}

/// Runs `/load` in each kind of image, with each driver and runtime, by way of `run`.
fn loads_in(
    skip: &str,
    runtimes: impl Fn(&Node) -> Vec<String>,
    run: impl Fn(&Node, &str, &Image, &[&str]) -> Result<testnode::Output>,
) -> Result {
    for driver in [Driver::Mokka, Driver::Generated] {
        let node = node(driver);
        let (soname, file) = driver_library(&node, driver);
        let runtimes = runtimes(&node);
        for (image, own) in kinds()
            .into_iter()
            .filter(|(image, _)| image.reference() != skip)
        {
            let expected = format!("{soname} => {file}\nlibown.so.1 => {own}\n");
            for runtime in &runtimes {
                let loaded =
                    run(&node, runtime, &image, &["/load", soname, "libown.so.1"])?.success();
                assert_eq!(
                    loaded,
                    expected,
                    "{driver:?} {runtime} {}",
                    image.reference()
                );
            }
        }
        node.assert_clean();
    }
    Ok(())
}

#[test]
fn they_load_in_every_kind_of_image() -> Result {
    loads_in("", runtimes, |node, runtime, image, command| {
        node.task(image, command).binary(runtime).env(REQUEST).run()
    })
}

#[test]
fn they_load_for_a_non_root_user_on_a_read_only_root() -> Result {
    loads_in("", runtimes, |node, runtime, image, command| {
        let task = node
            .task(image, command)
            .binary(runtime)
            .env(REQUEST)
            .spec(|spec| {
                spec["root"]["readonly"] = true.into();
                spec["process"]["user"] = json!({"uid": 1000, "gid": 1000, "umask": 0o77});
                spec["process"]["capabilities"] = json!({});
            });
        task.run()
    })
}

#[test]
fn they_load_in_a_user_namespace_on_containerd_2() -> Result {
    loads_in(
        "",
        |_| vec!["runc".into()],
        |node, _, image, command| {
            let pod = node.pod().user_namespace(200_000).run()?;
            let output = pod.container(image, command).gpus("1").run();
            pod.remove().and(output)
        },
    )
}

#[test]
fn they_load_under_a_read_only_volume_over_etc() -> Result {
    // That image has Debian's loader, which without a cache would not find even its libc.
    loads_in(
        &images::rhel().reference(),
        runtimes,
        |node, runtime, image, command| {
            // No runtime could mount Mokka's folder without this.
            node.sh("mkdir -p /opt/etc/nvml-mock");
            let output = node
                .task(image, command)
                .binary(runtime)
                .env(REQUEST)
                .bind("/opt/etc", "/etc", "ro")
                .run()?;
            assert_eq!(node.list("/opt/etc"), ["nvml-mock"]);
            expect_in_log(node, &["warn", "ld.so.cache", "Read-only"]);
            Ok(output)
        },
    )
}

#[test]
fn compatibility_libraries_win_where_they_suit_the_driver() -> Result {
    let node = node(Driver::Generated);
    node.write("/opt/etc/only-this", "");
    let (compat, host) = (
        "/usr/local/cuda-12.9/compat/libcuda.so.575.57.08",
        multiarch() + "/libcuda.so.550.163.01",
    );
    for (drivers, read_only_etc, expected) in [
        ("535,550", false, compat),
        ("535,550", true, compat),
        ("570", false, &host),
    ] {
        let image = images::debian().layer(images::cuda_compat(drivers));
        let mut task = with_gpu(&node, &image, "/load libcuda.so.1");
        if read_only_etc {
            task = task.bind("/opt/etc", "/etc", "ro");
        }
        assert_eq!(
            task.run()?.success(),
            format!("libcuda.so.1 => {expected}\n"),
            "{drivers} {read_only_etc}"
        );
    }
    node.assert_clean();
    Ok(())
}

#[test]
fn the_containers_own_ldconfig_still_works_and_agrees() -> Result {
    let script = "print() { ldconfig -p | grep '=>'; }; print; echo ---; ldconfig; print";
    let many = Image::many_libraries()
        .layer(Layer::new().program("/busybox", std::fs::read("/bin/busybox").unwrap()));
    for driver in [Driver::Mokka, Driver::Generated] {
        let node = node(driver);
        for shortcuts in [true, false] {
            node.write(SETTINGS, format!("shortcuts = {shortcuts}\n"));
            for image in [
                many.clone().layer(images::cuda_compat("550")),
                images::rhel(),
            ] {
                let printed = with_gpu(&node, &image, script).run()?.success();
                let (ours, theirs) = printed.split_once("---\n").unwrap();
                assert!(ours.contains("libnvidia-ml.so.1"), "{ours}");
                assert_eq!(ours, theirs, "{driver:?} in {}", image.reference());
            }
        }
        node.assert_clean();
    }
    Ok(())
}

#[test]
fn what_loaded_without_a_gpu_loads_with_one() -> Result {
    let node = node(Driver::Mokka);
    let level = if cfg!(target_arch = "x86_64") {
        "x86-64-v2"
    } else {
        "none"
    };
    let libraries = Layer::new()
        .file(
            "/opt/unlisted/libunlisted.so.1.0",
            library("libunlisted.so.1"),
        )
        .file("/usr/local/lib/libtuned.so.1", library("libtuned.so.1"))
        .file(
            &format!("/usr/local/lib/glibc-hwcaps/{level}/libtuned.so.1"),
            library("libtuned.so.1"),
        )
        .file(
            "/usr/local/lib/libwheel-98765432109876.so.1",
            library("libwheel-98765432109876.so.1"),
        )
        // A configuration that does not include ld.so.conf.d.
        .file("/etc/ld.so.conf", "/usr/local/lib\n");
    let image = images::debian().layer(libraries);
    let load = "/load libunlisted.so.1 libtuned.so.1 libwheel-98765432109876.so.1";

    // As an image's build would: ldconfig, with a directory that is in no configuration.
    node.sh("mkdir /opt/built");
    let script = format!("ldconfig /opt/unlisted; cp /etc/ld.so.cache /built; {load}");
    let build = node
        .task(&image, &["sh", "-ec", &script])
        .bind("/opt/built", "/built", "rw");
    let before = build.run()?.success();
    assert!(!before.contains("not found"), "{before}");
    let cache = node
        .inside(|| std::fs::read("/opt/built/ld.so.cache"))
        .unwrap();
    let built = Layer::new()
        .file("/etc/ld.so.cache", cache)
        .symlink("/opt/unlisted/libunlisted.so.1", "libunlisted.so.1.0");

    let after = with_gpu(
        &node,
        &image.layer(built),
        &format!("{load}; nvidia-smi -L"),
    )
    .run()?;
    assert_eq!(after.success(), before + &Driver::Mokka.listing(&[1]));
    node.assert_clean();
    Ok(())
}
