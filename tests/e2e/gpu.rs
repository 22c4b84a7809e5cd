//! A GPU container from end to end, on a node with a CDI spec and no toolkit.

use testnode::{Driver, Image, Node, Result, Shim};

const LIST: [&str; 2] = ["nvidia-smi", "-L"];

fn request(devices: &str) -> String {
    format!("NVIDIA_VISIBLE_DEVICES={devices}")
}

#[test]
fn each_form_of_request_gets_just_its_gpus() -> Result {
    for (driver, image) in [
        (Driver::Mokka, Image::debian()),
        (Driver::Generated, Image::many_libraries()),
    ] {
        let node = Node::builder().driver(driver).start();
        assert!(!node.exists("/usr/bin/nvidia-cdi-hook"));
        let pod = node.pod().run()?;
        for (devices, gpus) in [
            (driver.uuid(1), vec![1]),
            ("3".into(), vec![3]),
            (format!("0,{}", driver.uuid(2)), vec![0, 2]),
            ("nvidia.com/gpu=2".into(), vec![2]),
            ("all".into(), (0..driver.gpus()).collect()),
        ] {
            let output = pod.container(&image, &LIST).gpus(&devices).run()?;
            assert_eq!(
                output.success(),
                driver.listing(&gpus),
                "{driver:?} {devices}"
            );
        }
        pod.remove()?;
        node.assert_clean();
    }
    Ok(())
}

#[test]
fn the_device_cgroup_allows_only_the_requested_gpu() -> Result {
    let node = Node::builder().driver(Driver::Mokka).start();
    // With no driver behind a node, an open that the cgroup allows gives ENXIO.
    let script = "mknod /dev/other c 195 1 && probe open /dev/other /dev/nvidia2";
    let pod = node.pod().run()?;
    for output in [
        node.script(script).env(&request("2")).run()?,
        pod.script(script).gpus("2").run()?,
    ] {
        let opens = output.success();
        assert!(
            ["EPERM\nENXIO\n", "EPERM\nok\n"].contains(&&*opens),
            "{opens}"
        );
    }
    pod.remove()?;
    node.assert_clean();
    Ok(())
}

#[test]
fn the_shim_runs_from_any_folder() {
    let node = Node::builder().driver(Driver::Mokka).start();
    let path = "/opt/some folder/renamed-shim";
    node.install(Shim::Ours.path(), path);
    node.remove(Shim::Ours.path());
    let output = node.ctr_run(
        &["--runtime", path, "--env", &request("1")],
        &Image::debian(),
        &LIST,
    );
    assert_eq!(output.success(), Driver::Mokka.listing(&[1]));
    node.assert_clean();
}

#[test]
fn a_changed_spec_counts_from_the_next_create() -> Result {
    let node = Node::builder().driver(Driver::Mokka).start();
    let pod = node.pod().run()?;
    let generation = || pod.script("echo $GENERATION").gpus("0").run();
    assert_eq!(generation()?.success(), "\n");
    for value in ["1", "2"] {
        let mut spec = Driver::Mokka.spec();
        spec["containerEdits"]["env"] = serde_json::json!([format!("GENERATION={value}")]);
        node.write_yaml(Driver::SPEC_PATH, &spec);
        assert_eq!(generation()?.success().trim(), value);
    }
    pod.remove()?;
    node.assert_clean();
    Ok(())
}

#[test]
fn an_unknown_device_fails_the_create_and_leaves_nothing() -> Result {
    let node = Node::builder().driver(Driver::Mokka).start();
    let unknown = request("GPU-dead");
    let by_ctr = node
        .ctr_run(&["--env", &unknown], &Image::debian(), &LIST)
        .failure();
    node.assert_clean();

    let pod = node.pod().run()?;
    let by_cri = pod
        .container(&Image::debian(), &LIST)
        .gpus("GPU-dead")
        .run()
        .unwrap_err();
    for message in [&by_ctr, by_cri.message()] {
        for part in ["GPU-dead", "cdi/nvidia.yaml", &Driver::Mokka.uuid(3)] {
            assert!(message.contains(part), "no {part:?} in {message:?}");
        }
    }
    let good = pod.container(&Image::debian(), &LIST).gpus("0").run()?;
    assert_eq!(good.success(), Driver::Mokka.listing(&[0]));
    pod.remove()?;
    node.assert_clean();
    Ok(())
}

#[test]
fn a_missing_or_broken_spec_stops_only_those_who_need_it() -> Result {
    let node = Node::start();
    assert_eq!(node.script("echo no specs").run()?.success(), "no specs\n");

    node.write(
        "/etc/cdi/broken.yaml",
        "cdiVersion: 0.6.0\nkind: example.com/thing\ndevices: [}\n",
    );
    assert_eq!(
        node.script("echo broken spec").run()?.success(),
        "broken spec\n"
    );
    let error = node.script("true").env(&request("0")).run().unwrap_err();
    assert!(
        error.message().contains("broken.yaml") && error.message().contains("line 3"),
        "{error}"
    );
    node.assert_clean();

    node.inside(|| Driver::Mokka.install("/".as_ref()));
    let output = node
        .task(&Image::debian(), &LIST)
        .env(&request("0"))
        .run()?;
    assert_eq!(output.success(), Driver::Mokka.listing(&[0]));
    node.assert_clean();
    Ok(())
}
