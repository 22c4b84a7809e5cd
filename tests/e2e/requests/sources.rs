//! Each place where a container can ask, and the settings that govern them.

use serde_json::json;
use testnode::{Driver, Image, Node, Result};

use super::*;

#[test]
fn sources_count_in_the_toolkit_s_order() {
    let node = mokka();
    let task = || {
        let task = node.script(GPUS).env(&asking("0")).env("SWARM_GPU=1");
        task.bind("/dev/null", &format!("{MARKERS}/{}", uuid(2)), "ro")
    };
    assert_eq!(printed(task().run()), "0");
    node.write(TOOLKIT_SETTINGS, "swarm-resource = 'SWARM_GPU'");
    assert_eq!(printed(task().run()), "1");
    node.write(
        SETTINGS,
        "accept-nvidia-visible-devices-as-volume-mounts = true",
    );
    assert_eq!(printed(task().run()), "2");
    let annotated = || task().annotation("cdi.k8s.io/a", "nvidia.com/gpu=3");
    assert_eq!(printed(annotated().run()), "3");
    node.write(SETTINGS, "annotation-prefixes = []\nswarm-resource = ''");
    assert_eq!(printed(annotated().run()), "0");
    node.assert_clean();
}

#[test]
fn a_legacy_cuda_image_gets_every_gpu() {
    let node = mokka();
    let image = Image::busybox().named("legacy").env("CUDA_VERSION=8.0.61");
    let run = |flags: &[&str]| node.ctr_run(flags, &image, &["sh", "-c", GPUS]).success();
    assert_eq!(run(&[]), "0 1 2 3\n");
    assert_eq!(run(&["--env", &asking("void")]), "\n");
    assert_eq!(run(&["--env", "NVIDIA_REQUIRE_CUDA=cuda>=8.0"]), "\n");
    node.assert_clean();
}

#[test]
fn the_variable_can_be_kept_for_privileged_containers() {
    let node = mokka();
    node.write(
        TOOLKIT_SETTINGS,
        "accept-nvidia-visible-devices-envvar-when-unprivileged = false",
    );
    let with = |capability: &str| {
        let task = node.script(GPUS).env(&asking("1"));
        task.spec(|spec| {
            list(&mut spec["process"]["capabilities"]["bounding"]).push(capability.into())
        })
    };
    assert_eq!(printed(with("CAP_SYS_ADMIN").run()), "1");
    assert_eq!(printed(with("CAP_CAP_SYS_ADMIN").run()), "");
    assert_logs(&node, "lacks CAP_SYS_ADMIN");
    node.assert_clean();
}

#[test]
fn mig_slices_and_other_vendors() {
    let node = mokka();
    node.sh("mkdir /dev/slices; mknod /dev/slices/a c 509 12; mknod /dev/accel c 240 3");
    change_spec(&node, Driver::Mokka, |spec| {
        let parent = spec["devices"][1]["containerEdits"]["deviceNodes"][0].clone();
        let capability =
            json!({"path": "/dev/nvidia-caps/nvidia-cap12", "hostPath": "/dev/slices/a"});
        for name in ["1:0", "MIG-c0ffee"] {
            let edits = json!({"deviceNodes": [parent, capability]});
            list(&mut spec["devices"]).push(json!({"name": name, "containerEdits": edits}));
        }
    });
    let edits = json!({
        "deviceNodes": [{"path": "/dev/accel"}],
        "hooks": [{"hookName": "createRuntime", "path": "/bin/sh", "args": ["sh", "-c", "env >/run/hook-env"]}],
    });
    let device = json!({"name": "a", "containerEdits": edits});
    let spec = json!({"cdiVersion": "0.3.0", "kind": "example.com/accel", "devices": [device]});
    node.write("/etc/cdi/example.json", spec.to_string());

    let script = format!("{GPUS}; stat -c %t:%T /dev/nvidia-caps/* /dev/accel");
    for slice in ["1:0", "MIG-C0FFEE"] {
        let request = asking(&format!("{slice},example.com/accel=a"));
        let output = node.script(&script).env(&request).env("SECRET=1").run();
        assert_eq!(printed(output), "1\n1fd:c\nf0:3");
    }
    let hook_env = node.read("/run/hook-env");
    assert!(
        hook_env.contains("PATH=") && !hook_env.contains("SECRET"),
        "{hook_env}"
    );
    node.assert_clean();
}

#[test]
fn spec_folders_rank_as_the_settings_say() {
    let node = mokka();
    let mut other = Driver::Mokka.spec();
    other["devices"][0]["containerEdits"] = other["devices"][3]["containerEdits"].clone();
    node.write_yaml("/etc/cdi/other.yaml", &other);
    let first = || printed(node.script(GPUS).env(&asking("0")).run());
    assert_eq!(first(), "0");
    let reversed = "[nvidia-container-runtime.modes.cdi]\nspec-dirs = ['/var/run/cdi', '/etc/cdi']";
    node.write(TOOLKIT_SETTINGS, reversed);
    assert_eq!(first(), "3");
    node.write(SETTINGS, "spec-dirs = ['/run/cdi']");
    assert_eq!(first(), "0");
    node.assert_clean();
}

#[test]
fn broken_settings_stop_only_those_who_ask() -> Result {
    let node = mokka();
    node.write(SETTINGS, "version = 1\n[guard]\nmode = audit\n");
    let pod = node.pod().run()?;
    assert_eq!(printed(pod.script("echo plain").run()), "plain");
    assert_fails(pod.script(GPUS).gpus("0").run(), &[SETTINGS, "line 3"]);
    node.write(SETTINGS, "");
    assert_eq!(printed(pod.script(GPUS).gpus("0").run()), "0");
    pod.remove()?;
    node.assert_clean();
    Ok(())
}

#[test]
fn a_misspelt_key_is_logged_and_brings_back_nothing_that_the_file_switched_off() -> Result {
    let node = mokka();
    node.write(SETTINGS, "shortcuts = false\ndisabled-hooks = ['all']\nannotation-prefixes = ['example.com/']\nspec-dir = []");
    let plain = node
        .script("echo plain")
        .annotation("selector", "app.kubernetes.io/name=web");
    assert_eq!(printed(plain.run()), "plain");
    assert_logs(&node, "unknown field `spec-dir`");
    let hook =
        json!({"path": "/usr/bin/nvidia-cdi-hook", "args": ["nvidia-cdi-hook", "update-ldcache"]});
    for task in [
        node.script(GPUS)
            .spec(|config| config["hooks"]["createContainer"] = json!([hook])),
        node.script(GPUS)
            .annotation("example.com/job", "nvidia.com/gpu=0"),
    ] {
        assert_fails(task.run(), &[SETTINGS, "line 4"]);
    }
    node.assert_clean();
    Ok(())
}

#[test]
fn a_config_with_nothing_to_change_is_not_rewritten() -> Result {
    let node = mokka();
    let pod = node.pod().run()?;
    for (request, untouched) in [("void", true), ("0", false)] {
        let container = pod.script("sleep 1000").env("A=<").gpus(request);
        let config = node.read(node.bundle(&container.start()?.id) + "/config.json");
        // Go escapes this character, and the shim does not.
        assert_eq!(config.contains(r"A=\u003c"), untouched, "{request}");
    }
    pod.remove()?;
    node.assert_clean();
    Ok(())
}

#[test]
fn the_legacy_hook_is_dropped_even_without_a_request() {
    let node = Node::start();
    // Docker adds this hook for `--gpus`. It would fail here, as it does in the toolkit's CDI mode.
    let legacy = json!([{"path": "/usr/bin/nvidia-container-runtime-hook"}]);
    let task = node
        .script("echo ran")
        .spec(|spec| spec["hooks"]["prestart"] = legacy);
    assert_eq!(printed(task.run()), "ran");
    node.assert_clean();
}
