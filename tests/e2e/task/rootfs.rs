//! Mounting root filesystems.

use containerd_client::types::Mount;
use serde_json::json;
use testnode::{Image, Layer, Node, Result, TaskBuilder};

on_both_nodes!(
    an_image_may_have_120_layers,
    a_bind_mount_or_no_mount_will_do,
    a_failed_mount_is_undone,
    mounts_may_have_targets_on_containerd_2,
    layers_are_idmapped_on_containerd_2,
);

fn tall_image() -> Image {
    (1..120).fold(Image::busybox().named("tall"), |image, number| {
        let layer = Layer::new()
            .file(&format!("/layers/{number}"), "")
            .file("/top", number.to_string());
        image.layer(layer)
    })
}

fn mount(kind: &str, source: &str, target: &str, options: &[&str]) -> Mount {
    let options = options.iter().map(ToString::to_string).collect();
    Mount {
        r#type: kind.into(),
        source: source.into(),
        target: target.into(),
        options,
    }
}

/// A root filesystem that is a plain folder of the node.
fn plain_root(node: &Node) -> &'static str {
    let layer = testnode::settings::fixture("layers/busybox.tar");
    node.sh("mkdir -p /run/root/proc /run/root/dev /run/root/sys /run/root/run /run/root/mnt");
    node.run(&["tar", "-xf", &layer.to_string_lossy(), "-C", "/run/root"])
        .success();
    "/run/root"
}

fn an_image_may_have_120_layers(node: &Node) -> Result {
    let task = node
        .task(&tall_image(), &["sh", "-c", "ls /layers | wc -l; cat /top"])
        .define();
    assert!(
        task.request.rootfs[0].options.concat().len() > 4096,
        "the options must exceed a page"
    );
    task.create()?;
    task.start()?;
    assert_eq!(task.finish()?.success(), "119\n119");
    Ok(())
}

fn a_bind_mount_or_no_mount_will_do(node: &Node) -> Result {
    let root = plain_root(node);
    let script = "touch /tmp/file 2>/dev/null && echo rw || echo ro";
    for access in ["rw", "ro"] {
        let mut task = node.script(script).define();
        task.request.rootfs = vec![mount("bind", root, "", &["rbind", access])];
        task.create()?;
        task.start()?;
        assert_eq!(task.finish()?.success().trim(), access);
    }

    let mut task = node
        .script(script)
        .spec(|spec| spec["root"]["path"] = root.into())
        .define();
    task.request.rootfs.clear();
    task.create()?;
    task.start()?;
    assert_eq!(task.finish()?.success(), "rw\n");
    assert!(
        node.exists(format!("{root}/bin/busybox")),
        "the folder is not the shim's to empty"
    );
    Ok(())
}

fn a_failed_mount_is_undone(node: &Node) -> Result {
    let mut task = node.script("true").define();
    task.request
        .rootfs
        .push(mount("no-such-fs", "nothing", "", &[]));
    let error = task.create().unwrap_err();
    assert!(
        error.message().to_lowercase().contains("no such device"),
        "{error}"
    );
    Ok(())
}

/// The stock shim refuses it from containerd 2.2.
#[test]
fn an_option_for_containerds_mount_manager_is_refused() {
    let node = Node::start();
    let mut task = node.script("true").define();
    let option = "X-containerd.mkdir.path=/run/made";
    task.request.rootfs[0].options.push(option.into());
    let error = task.create().unwrap_err();
    assert!(error.message().contains(option), "{error}");
    node.assert_clean();
}

/// Loop devices belong to the whole machine. So plain files stand in for them, and strace answers
/// each request to those files in the kernel's place.
#[test]
fn direct_io_is_asked_of_the_loop_device_and_not_of_the_file_system() {
    let node = Node::start();
    for file in ["/dev/loop-control", "/dev/loop0", "/run/disk"] {
        node.write(file, "");
    }
    for (options, is_direct) in [
        (&["loop", "direct-io", "nodiscard"][..], true),
        (&["loop", "nodiscard"], false),
    ] {
        let words =
            "-P /dev/loop-control -P /dev/loop0 -e trace=ioctl,mount -e inject=ioctl:retval=0";
        let trace = node.trace(
            node.containerd_pid().unwrap(),
            &Vec::from_iter(words.split(' ')),
        );
        let mut task = node.script("true").define();
        task.request.rootfs = vec![mount("ext4", "/run/disk", "", options)];
        // A plain file is no block device.
        task.create().unwrap_err();
        let calls = trace.finish();
        assert_eq!(
            calls.contains("LOOP_SET_DIRECT_IO, 1"),
            is_direct,
            "{calls}"
        );
        assert!(calls.contains(r#""ext4", 0, "nodiscard""#), "{calls}");
        assert!(calls.contains("LOOP_CLR_FD"), "{calls}");
    }
    node.assert_clean();
}

fn mounts_may_have_targets_on_containerd_2(node: &Node) -> Result {
    let image = Image::busybox()
        .named("linked")
        .layer(Layer::new().folder("/opt").symlink("/link", "/opt"));
    node.write("/run/extra/file", "extra");
    let mut task = node.task(&image, &["cat", "/opt/file"]).define();
    // The link must be followed inside the container's root.
    task.request
        .rootfs
        .push(mount("bind", "/run/extra", "link", &["rbind", "ro"]));
    task.create()?;
    assert!(!node.exists("/opt/file"));
    task.start()?;
    assert_eq!(task.finish()?.success(), "extra");
    Ok(())
}

fn in_user_namespace(task: TaskBuilder<'_>) -> TaskBuilder<'_> {
    let map = json!([{"containerID": 0, "hostID": 100_000, "size": 65536}]);
    let task = task.options(|options| (options.io_uid, options.io_gid) = (100_000, 100_000));
    task.spec(|spec| {
        let linux = &mut spec["linux"];
        linux["namespaces"]
            .as_array_mut()
            .unwrap()
            .push(json!({"type": "user"}));
        (linux["uidMappings"], linux["gidMappings"]) = (map.clone(), map);
    })
}

fn layers_are_idmapped_on_containerd_2(node: &Node) -> Result {
    for image in [Image::busybox(), tall_image()] {
        let command = ["sh", "-c", "stat -c %u:%g /bin/busybox; echo >>/etc/passwd"];
        let mut task = in_user_namespace(node.task(&image, &command)).define();
        let options = &mut task.request.rootfs[0].options;
        // The snapshotter does this when it is asked for a mapped snapshot.
        let upper = options
            .iter()
            .find_map(|option| option.strip_prefix("upperdir="))
            .unwrap();
        node.sh(&format!("chown 100000:100000 {upper}"));
        options.extend([
            "uidmap=0:100000:65536".into(),
            "gidmap=0:100000:65536".into(),
        ]);
        task.create()?;
        task.start()?;
        assert_eq!(task.finish()?.success(), "0:0\n");
    }
    Ok(())
}
