//! Images that carry a driver's libraries of their own.

use std::env::consts::ARCH;

use testnode::images::{self, library, multiarch};
use testnode::{Driver, Image, Layer, Result};

use super::*;

/// A copy of `libcuda` with its links, as a driver's installer leaves it.
fn copy_in(folder: &str, version: &str) -> Layer {
    let file = format!("libcuda.so.{version}");
    Layer::new()
        .file(&format!("{folder}/{file}"), library("libcuda.so.1"))
        .symlink(&format!("{folder}/libcuda.so.1"), &file)
        .symlink(&format!("{folder}/libcuda.so"), "libcuda.so.1")
}

fn listed(conf: &str) -> Image {
    images::debian().layer(copy_in("/opt/old", "535.1.1").file(conf, "/opt/old\n"))
}

fn loaded(file: &str) -> String {
    format!("libcuda.so.1 => {file}\nlibcuda.so => {file}\n")
}

#[test]
fn the_host_s_driver_wins_wherever_the_copy_is() -> Result {
    let node = node(Driver::Generated);
    let folder = multiarch();
    let expected = loaded(&format!("{folder}/libcuda.so.550.163.01"));
    let load = "/load libcuda.so.1 libcuda.so";
    let before_includes = copy_in("/opt/old", "535.1.1").file(
        "/etc/ld.so.conf",
        "/opt/old\ninclude /etc/ld.so.conf.d/*.conf\n",
    );
    for (place, image) in [
        ("an early file", listed("/etc/ld.so.conf.d/00-image.conf")),
        ("a late file", listed("/etc/ld.so.conf.d/zz.conf")),
        ("the main file", images::debian().layer(before_includes)),
        (
            "/usr/local/lib",
            images::debian().layer(copy_in("/usr/local/lib", "570.1")),
        ),
        (
            "the same folder, older",
            images::debian().layer(copy_in(&folder, "535.1.1")),
        ),
        (
            "the same folder, newer",
            images::debian().layer(copy_in(&folder, "570.1")),
        ),
    ] {
        let output = with_gpu(&node, &image, &format!("{load}; ldconfig; {load}")).run()?;
        assert_eq!(output.success(), expected.repeat(2), "{place}");
    }
    let tuned = copy_in(&format!("{folder}/glibc-hwcaps/x86-64-v2"), "535.1.1");
    let own_path =
        copy_in("/opt/old", "535.1.1").file(&format!("/etc/ld-musl-{ARCH}.path"), "/opt/old:/lib");
    for (place, image) in [
        ("glibc-hwcaps", images::debian().layer(tuned)),
        ("musl's path", images::musl().layer(own_path)),
        (
            "musl's defaults",
            images::musl().layer(copy_in("/usr/lib", "535.1.1")),
        ),
    ] {
        assert_eq!(
            with_gpu(&node, &image, load).run()?.success(),
            expected,
            "{place}"
        );
    }
    node.assert_clean();
    Ok(())
}

#[test]
fn it_wins_over_a_cache_that_cannot_be_written() -> Result {
    let node = node(Driver::Generated);
    let image = listed("/etc/ld.so.conf.d/00-image.conf");
    node.sh("mkdir /opt/etc");
    let build = node.task(
        &image,
        &["sh", "-ec", "ldconfig; cp /etc/ld.so.cache /built"],
    );
    build.bind("/opt/etc", "/built", "rw").run()?.success();
    let task =
        with_gpu(&node, &image, "/load libcuda.so.1 libcuda.so").bind("/opt/etc", "/etc", "ro");
    assert_eq!(
        task.run()?.success(),
        loaded(&(multiarch() + "/libcuda.so.550.163.01"))
    );
    node.assert_clean();
    Ok(())
}

#[test]
fn only_the_compatibility_rule_prefers_a_copy() -> Result {
    let node = node(Driver::Generated);
    let host = multiarch() + "/libcuda.so.550.163.01";
    let compat = "/usr/local/cuda-12.9/compat/libcuda.so.575.57.08";
    for (drivers, expected) in [("550", compat), ("570", &host)] {
        let also = images::cuda_compat(drivers)
            .file("/etc/ld.so.conf.d/00-b.conf", "/usr/local/cuda/compat\n");
        let image = listed("/etc/ld.so.conf.d/00-a.conf").layer(also);
        let load = "/load libcuda.so.1 libcuda.so";
        let output = with_gpu(&node, &image, &format!("{load}; ldconfig; {load}")).run()?;
        assert_eq!(output.success(), loaded(expected).repeat(2), "{drivers}");
    }
    node.assert_clean();
    Ok(())
}

#[test]
fn the_container_s_ldconfig_keeps_the_driver_where_its_configuration_includes_nothing() -> Result {
    let node = node(Driver::Mokka);
    let image = images::debian().layer(Layer::new().file("/etc/ld.so.conf", "/usr/local/lib"));
    let output = with_gpu(&node, &image, "ldconfig; nvidia-smi -L").run()?;
    assert_eq!(output.success(), Driver::Mokka.listing(&[1]));
    node.assert_clean();
    Ok(())
}
