//! Inputs that the toolkit gets wrong.

use std::sync::mpsc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{fs, thread};

use k8s_cri::v1::{Mount, MountPropagation};
use serde_json::json;
use testnode::{Driver, Image, Layer, Node, Result};

use super::*;

const TREE: &str = "/var/lib/nvml-mock/driver";

#[test]
fn an_exec_has_the_main_process_s_environment_and_groups() -> Result {
    let node = mokka();
    change_spec(&node, Driver::Mokka, |spec| {
        spec["cdiVersion"] = "0.7.0".into();
        spec["containerEdits"]["additionalGids"] = json!([4242]);
    });
    let script = "env | grep -e NVIDIA -e MOCK | sort; id -G";
    let pod = node.pod().run()?;
    let main = pod.script(&format!("({script}) >/seen; mv /seen /done; sleep 1000"));
    let main = main.gpus("0").start()?;
    let wait = "until [ -e /done ]; do sleep 0.01; done; cat /done";
    let expected = printed(main.exec(&["sh", "-c", wait]));
    for word in ["NVIDIA_VISIBLE_DEVICES=void", "MOCK_NVML_CONFIG=", "4242"] {
        assert!(expected.contains(word), "{expected}");
    }
    assert_eq!(printed(main.exec(&["sh", "-c", script])), expected);
    pod.remove()?;
    node.assert_clean();
    Ok(())
}

#[test]
fn repeats_letter_case_none_and_a_missing_all() {
    let node = mokka();
    change_spec(&node, Driver::Mokka, |spec| {
        drop(list(&mut spec["devices"]).pop())
    });
    let script = format!("ls /dev/nvidiactl /usr/lib64/libnvidia-ml.so.1 >/dev/null && {GPUS}");
    for (request, gpus) in [
        ("0,0", "0"),
        (&format!("1,3,{},1", uuid(1)), "1 3"),
        (&uuid(2).to_uppercase(), "2"),
        (&uuid(2).to_lowercase(), "2"),
        ("none", ""),
        ("all", "0 1 2 3"),
    ] {
        let output = node.script(&script).env(&asking(request)).run();
        assert_eq!(printed(output), gpus, "{request}");
    }
    node.assert_clean();
}

#[test]
fn device_numbers_follow_the_host() {
    let node = Node::builder().driver(Driver::Generated).start();
    // The module was loaded again, and got another major number.
    node.sh("rm /dev/nvidia-uvm; mknod -m 666 /dev/nvidia-uvm c 508 0");
    let script = "stat -c %t /dev/nvidia-uvm; probe open /dev/nvidia-uvm; true";
    let output = printed(node.script(script).env(&asking("0")).run());
    assert!(["1fc\nENXIO", "1fc\nok"].contains(&&*output), "{output}");
    assert_logs(&node, "using the host's 508:0");
    node.assert_clean();
}

#[test]
fn a_missing_source_names_the_spec_the_entry_and_the_fix() {
    let node = mokka();
    let run = |gpu| node.script(GPUS).env(&asking(gpu)).run();
    node.remove(format!("{TREE}/dev/nvidia1"));
    assert_fails(
        run("1"),
        &["cdi/nvidia.yaml", "/dev/nvidia1", "cdi-shim generate"],
    );
    assert_eq!(printed(run("0")), "0");
    node.remove(format!("{TREE}/usr/lib64/libnvidia-ml.so.1"));
    assert_fails(
        run("0"),
        &["cdi/nvidia.yaml", "libnvidia-ml.so.1", "Mokka's pod"],
    );
    node.assert_clean();
}

#[test]
fn a_missing_graphics_file_is_only_logged() {
    let node = Node::builder().driver(Driver::Generated).start();
    node.remove("/dev/nvidia-modeset");
    node.remove("/usr/share/vulkan/icd.d/nvidia_icd.json");
    let task = node.task(&Image::debian(), &["nvidia-smi", "-L"]);
    assert_eq!(
        task.env(&asking("5")).run().unwrap().success(),
        Driver::Generated.listing(&[5])
    );
    assert_logs(&node, "graphics may not work");
    node.assert_clean();
}

/// Creates a task while `meanwhile` runs, from the moment that the shim first looks at the specs.
fn while_the_shim_waits(node: &Node, request: &str, meanwhile: impl FnOnce() + Send) -> String {
    let task = node.script(GPUS).env(&asking(request)).define();
    // Reading a file for the first time moves its access time, even under `relatime`.
    node.write("/run/cdi/sentinel.yaml", "kind: example.com/other");
    node.sh("touch -d @0 /run/cdi/sentinel.yaml");
    let unread = || {
        fs::metadata("/run/cdi/sentinel.yaml")
            .unwrap()
            .accessed()
            .unwrap()
            == UNIX_EPOCH
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            node.inside(|| {
                eventually("the shim reads the specs", || !unread());
                meanwhile();
            })
        });
        task.create().unwrap();
    });
    task.start().unwrap();
    printed(task.finish())
}

#[test]
fn a_spec_that_arrives_just_after_boot_is_waited_for() {
    let node = mokka();
    let spec = node.read(Driver::SPEC_PATH);
    node.remove(Driver::SPEC_PATH);
    let arrive = || fs::write(Driver::SPEC_PATH, &spec).unwrap();
    assert_eq!(while_the_shim_waits(&node, &uuid(2), arrive), "2");
    node.remove(Driver::SPEC_PATH);
    let never = node.script(GPUS).env(&asking("all")).run();
    assert_fails(never, &["no usable spec of kind", "/var/run/cdi"]);
    node.assert_clean();
}

#[test]
fn all_waits_for_a_half_written_spec_and_a_resolved_name_does_not() {
    let node = mokka();
    let whole = Driver::Mokka.spec();
    let mut half = whole.clone();
    list(&mut half["devices"]).truncate(2);
    for (request, gpus) in [("all", "0 1 2 3"), ("3", "3"), ("1", "1")] {
        node.write_yaml(Driver::SPEC_PATH, &half);
        let (finished, is_finished) = mpsc::channel::<()>();
        let (node, whole) = (&node, &whole);
        thread::scope(|scope| {
            // A writer that is still appending keeps the file young. The time is set a little
            // ahead, so that a busy machine cannot let it age between two touches.
            scope.spawn(move || {
                node.inside(move || {
                    let file = fs::File::open(Driver::SPEC_PATH).unwrap();
                    let pause = Duration::from_millis(5);
                    while is_finished.recv_timeout(pause) == Err(mpsc::RecvTimeoutError::Timeout) {
                        let soon = SystemTime::now() + Duration::from_millis(90);
                        file.set_modified(soon).unwrap();
                    }
                })
            });
            let seen = while_the_shim_waits(node, request, move || {
                // If `1` waited, it would find this spec, which does not have it.
                let mut next = whole.clone();
                thread::sleep(Duration::from_millis(300));
                if request == "1" {
                    list(&mut next["devices"]).remove(1);
                }
                fs::write(Driver::SPEC_PATH, next.to_string()).unwrap();
                finished.send(()).unwrap();
            });
            assert_eq!(seen, gpus, "{request}");
        });
    }
    node.assert_clean();
}

#[test]
fn bidirectional_volumes_leave_the_host_s_mounts_alone() -> Result {
    let node = mokka();
    node.write("/run/shared/driver.sock", "the host's own");
    node.write("/opt/driver/inner", "");
    change_spec(&node, Driver::Mokka, |spec| {
        for (source, target) in [
            ("/run/shared/driver.sock", "/run/shared/driver.sock"),
            ("/etc/passwd", "/run/shared/driver.sock.d/file"),
            // This lies in the volume too, but only the image's link says so.
            ("/etc/passwd", "/linked/shared/driver.sock"),
            ("/opt/driver", "/driver"),
            ("/etc/passwd", "/driver/inner"),
        ] {
            let mount =
                json!({"hostPath": source, "containerPath": target, "options": ["ro", "rbind"]});
            list(&mut spec["containerEdits"]["mounts"]).push(mount);
        }
    });
    let image = Image::debian().named("linked");
    let image = image.layer(Layer::new().folder("/run").symlink("/linked", "/run"));
    let pod = node.pod().run()?;
    let volume = Mount {
        host_path: "/run/shared".into(),
        container_path: "/run/shared".into(),
        propagation: MountPropagation::PropagationBidirectional.into(),
        ..Mount::default()
    };
    let others = || {
        let mut mounts = node.mounts();
        mounts.retain(|line| !line.contains("/run/containerd/"));
        mounts
    };
    let before = others();
    let container = pod.container(&image, &["sleep", "1000"]).gpus("2");
    let container = container.config(|config| config.mounts.push(volume));
    let container = container.start()?;
    assert_eq!(others(), before);
    assert_eq!(
        container.exec(&["nvidia-smi", "-L"])?.success(),
        Driver::Mokka.listing(&[2])
    );
    assert_eq!(
        printed(container.exec(&["cat", "/linked/shared/driver.sock"])),
        "the host's own"
    );
    assert_logs(&node, "driver.sock.d/file");

    // The volume itself still propagates.
    node.sh("mkdir /run/shared/late; mount -t tmpfs late /run/shared/late; echo seen >/run/shared/late/a");
    assert_eq!(
        printed(container.exec(&["cat", "/run/shared/late/a"])),
        "seen"
    );
    node.sh("umount /run/shared/late");
    pod.remove()?;
    assert_eq!(others(), before);
    node.assert_clean();
    Ok(())
}
