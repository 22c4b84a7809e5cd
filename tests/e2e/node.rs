//! The test node itself: what the other tests take for granted.

use std::path::Path;

use testnode::{Driver, Image, Node, Result, Shim, settings};

fn stock_node() -> Node {
    Node::builder().shim(Shim::Stock).start()
}

#[test]
fn writes_do_not_reach_the_machine() {
    let node = Node::builder().shim(Shim::Stock).prepare();
    for folder in [
        "/dev", "/etc", "/opt", "/run", "/usr/bin", "/usr/lib", "/var/lib", "/var/run",
    ] {
        let path = Path::new(folder).join(node.name());
        node.write(&path, "private");
        assert_eq!(
            node.run(&["cat", &path.to_string_lossy()]).success(),
            "private"
        );
        assert!(!path.exists(), "{path:?}");
    }
}

#[test]
fn leaks_are_seen_and_go_with_the_node() -> Result {
    let node = stock_node();
    node.script("sleep 1000").start()?.pause()?;
    let leaks = node.leaks();
    for kind in ["process", "mount", "socket", "state", "cgroup"] {
        assert!(
            leaks.iter().any(|leak| leak.starts_with(kind)),
            "no {kind} in {leaks:#?}"
        );
    }
    drop(node);
    // A cgroup can only be removed once its processes are gone.
    for cgroup in leaks.iter().filter_map(|leak| leak.strip_prefix("cgroup ")) {
        assert!(!Path::new(cgroup).with_file_name("").exists(), "{cgroup}");
    }
    Ok(())
}

#[test]
fn the_stand_in_needs_the_linker_cache() -> Result {
    let node = Node::builder()
        .shim(Shim::Stock)
        .driver(Driver::Mokka)
        .start();
    let mut task = node.task(
        &Image::debian(),
        &[
            "sh",
            "-c",
            "! nvidia-smi -L >&2 && ldconfig /usr/lib64 && nvidia-smi -L",
        ],
    );
    for mount in Driver::Mokka.spec()["containerEdits"]["mounts"]
        .as_array()
        .unwrap()
    {
        task = task.bind(
            mount["hostPath"].as_str().unwrap(),
            mount["containerPath"].as_str().unwrap(),
            "ro",
        );
    }
    // NVIDIA's own program looks in /usr/lib64 by itself, so take ours even beside a real tree.
    let stand_in = settings::fixture("nvidia-smi");
    let task = task.bind(&stand_in.to_string_lossy(), "/usr/bin/nvidia-smi", "ro");
    let output = task
        .env("MOCK_NVML_CONFIG=/etc/nvml-mock/config.yaml")
        .run()?;
    assert_eq!(output.success(), Driver::Mokka.listing(&[0, 1, 2, 3]));
    node.assert_clean();
    Ok(())
}

#[test]
fn the_large_fixtures_have_their_stated_size() -> Result {
    let edits = &Driver::Generated.spec()["containerEdits"];
    assert_eq!(edits["mounts"].as_array().unwrap().len(), 32);
    assert_eq!(edits["hooks"].as_array().unwrap().len(), 6);

    let node = Node::builder()
        .shim(Shim::Stock)
        .driver(Driver::Generated)
        .start();
    let cache = node
        .task(&Image::many_libraries(), &["ldconfig", "-p"])
        .run()?
        .success();
    assert!(cache.lines().count() > 500, "{cache}");
    node.assert_clean();
    Ok(())
}
