//! What the pass may write in a container's volumes. It runs as root, and the container may not.

use testnode::images::{self, library, multiarch};
use testnode::{Driver, Layer, Result};

use super::*;

#[test]
fn an_image_s_links_steer_no_write_into_a_writable_volume() -> Result {
    let node = node(Driver::Generated);
    let files = [
        "00-compat-cdi-shim.conf",
        "10-container.conf",
        "nvidia-drm_gbm.so",
    ];
    files
        .iter()
        .for_each(|name| node.write(format!("/opt/volume/{name}"), "the owner's"));
    let links = Layer::new()
        .symlink("/etc/ld.so.conf.d", "/data")
        .symlink("/etc/nvidia/nvidia-application-profiles-rc.d", "/data")
        .symlink(&format!("{}/gbm", multiarch()), "/data");
    let image = images::distroless().layer(links);
    for runtime in runtimes(&node) {
        let task = node
            .task(&image, &["/load", "libcuda.so.1"])
            .env(REQUEST)
            .binary(&runtime);
        let loaded = task
            .bind("/opt/volume", "/data", "rw,rprivate")
            .run()?
            .success();
        assert!(loaded.ends_with("libcuda.so.550.163.01\n"), "{loaded}");
        assert_eq!(node.list("/opt/volume"), files, "{runtime}");
        assert_eq!(
            node.sh("cat /opt/volume/*"),
            "the owner's".repeat(3),
            "{runtime}"
        );
    }
    node.assert_clean();
    Ok(())
}

#[test]
fn a_volume_that_the_pod_puts_at_one_of_the_pass_s_paths_is_written() -> Result {
    let node = node(Driver::Generated);
    node.sh("mkdir /opt/volume");
    let task = with_gpu(&node, &images::debian(), "true").bind("/opt/volume", "/etc/nvidia", "rw");
    task.run()?.success();
    assert!(node.exists("/opt/volume/nvidia-application-profiles-rc.d/10-container.conf"));
    node.assert_clean();
    Ok(())
}

#[test]
fn the_libraries_in_a_volume_load_and_its_links_stay_as_they_are() -> Result {
    let node = node(Driver::Generated);
    for (file, soname) in [
        ("liba.so.1.0", "liba.so.1"),
        ("liba.so.1.1", "liba.so.1"),
        ("libb.so.2.0", "libb.so.2"),
    ] {
        node.write(format!("/opt/volume/{file}"), library(soname));
    }
    node.sh("ln -s liba.so.1.0 /opt/volume/liba.so.1");
    let image = images::debian().layer(Layer::new().file("/etc/ld.so.conf.d/data.conf", "/data"));
    let task =
        with_gpu(&node, &image, "/load liba.so.1 libb.so.2").bind("/opt/volume", "/data", "rw");
    assert_eq!(
        task.run()?.success(),
        "liba.so.1 => /data/liba.so.1.1\nlibb.so.2 => /data/libb.so.2.0\n"
    );
    assert_eq!(
        node.sh("readlink /opt/volume/liba.so.1").trim(),
        "liba.so.1.0"
    );
    assert!(!node.exists("/opt/volume/libb.so.2"));
    node.assert_clean();
    Ok(())
}
