//! Inputs that the toolkit gets wrong.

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
fn a_spec_s_own_numbers_choose_the_gpu_on_containerd_2() -> Result {
    let node = Node::builder().driver(Driver::Generated).start();
    let renumber = |minor: u32| {
        change_spec(&node, Driver::Generated, |spec| {
            let renamed =
                json!({"path": "/dev/nvidia0", "type": "c", "major": 195, "minor": minor});
            spec["devices"][2]["containerEdits"]["deviceNodes"] = json!([renamed]);
        });
    };
    renumber(2);
    let script = "stat -c %t:%T /dev/nvidia0; probe open /dev/nvidia0 | grep -c EPERM; true";
    assert_eq!(
        printed(node.script(script).env(&asking("2")).run()),
        "c3:2\n0"
    );
    // Here the runtime cannot make a node, and would bind the host's /dev/nvidia0.
    let pod = node.pod().user_namespace(200_000).run()?;
    assert_eq!(printed(pod.script(script).gpus("2").run()), "c3:2\n0");
    renumber(42);
    assert_fails(
        pod.script(script).gpus("2").run(),
        &["195:42", "user namespace"],
    );
    pod.remove()?;
    node.assert_clean();
    Ok(())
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
    let folder = testnode::images::multiarch();
    node.remove(format!("{folder}/libEGL_nvidia.so.550.163.01"));
    change_spec(&node, Driver::Generated, |spec| {
        for path in [
            "/etc/OpenCL/vendors/nvidia.icd",
            "/usr/share/nvidia/nvoptix.bin",
            "/usr/lib/libnvoptix.so.550.163.01",
            "/usr/lib/libnvidia-tls.so.550.163.01",
            "/usr/lib/vdpau/libvdpau_nvidia.so.550.163.01",
            "/usr/lib/nvidia/xorg/nvidia_drv.so",
        ] {
            let mount = json!({"hostPath": path, "containerPath": path, "options": ["ro", "bind"]});
            list(&mut spec["containerEdits"]["mounts"]).push(mount);
        }
    });
    node.write(SETTINGS, "mode = 'cdi'");
    let task = node.task(&Image::debian(), &["nvidia-smi", "-L"]);
    assert_eq!(
        task.env(&asking("5")).run().unwrap().success(),
        Driver::Generated.listing(&[5])
    );
    assert_logs(&node, "graphics may not work");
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
        mounts.retain(|line| !line.contains("/run/containerd/") && !line.contains("/run/netns"));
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
