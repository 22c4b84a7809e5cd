//! Each of the six hooks, and the hooks around them.

use serde_json::json;
use testnode::images::{self, multiarch};
use testnode::{Driver, Layer, Node, Result};

use super::*;

const PARAMS: &str = "ResmanDebugLevel: 4294967295\nModifyDeviceFiles: 1\nDeviceFileMode: 438\n";

/// Prints, a line for each hook, its name if it has done its work.
fn effects() -> String {
    let libraries = multiarch();
    format!(
        "set +e
        [ $(stat -c %a /opt/closed) = 755 ] && echo chmod
        [ $(readlink {libraries}/gbm/nvidia-drm_gbm.so) ] && echo create-symlinks
        grep -qx 'ModifyDeviceFiles: 0' /proc/driver/nvidia/params && echo disable-device-node-modification
        grep -rq cuda-12.9/compat /etc/ld.so.conf.d && echo enable-cuda-compat
        grep -rqs 'EGLVisibleDGPUDevices.,0x2]' /etc/nvidia && echo update-application-profile
        grep -q libnvidia-ml /etc/ld.so.cache && echo update-ldcache
        true"
    )
}

/// The machine has no NVIDIA module, so a tmpfs stands in for its part of `/proc`: on the node, and
/// by way of a hook in each container.
fn add_params(node: &Node) -> Value {
    node.sh("mount -t tmpfs tmpfs /proc/driver");
    node.write("/proc/driver/nvidia/params", PARAMS);
    shell_hook("mount -t tmpfs tmpfs proc/driver; cp -r /proc/driver/nvidia proc/driver/")
}

#[test]
fn each_hook_works_in_both_spellings_and_can_be_switched_off() -> Result {
    let names = [
        "chmod",
        "create-symlinks",
        "disable-device-node-modification",
        "enable-cuda-compat",
        "update-application-profile",
        "update-ldcache",
    ];
    let node = node(Driver::Generated);
    let params = add_params(&node);
    let image = images::debian().layer(images::cuda_compat("550").file("/opt/closed", ""));
    let done = || -> Result<Vec<String>> {
        let output = with_gpu(&node, &image, &effects()).run()?.success();
        Ok(output.lines().map(String::from).collect())
    };

    for as_older_toolkits in [false, true] {
        edit_spec(&node, Driver::Generated, |edits| {
            push(
                &mut edits["hooks"],
                hook("nvidia-cdi-hook chmod --mode 755 --path /opt/closed --path /absent"),
            );
            let hooks = edits["hooks"].as_array_mut().unwrap();
            for hook in hooks.iter_mut().filter(|_| as_older_toolkits) {
                hook["path"] = "/usr/local/nvidia/toolkit/nvidia-ctk".into();
                hook["args"]
                    .as_array_mut()
                    .unwrap()
                    .splice(..1, ["nvidia-ctk".into(), "hook".into()]);
                hook.as_object_mut().unwrap().remove("env");
            }
            hooks.insert(0, params.clone());
        });
        assert_eq!(done()?, names);
    }
    for off in names {
        node.write(SETTINGS, format!("disabled-hooks = [{off:?}]\n"));
        assert_eq!(
            done()?,
            Vec::from_iter(names.into_iter().filter(|name| *name != off))
        );
    }
    node.assert_clean();
    Ok(())
}

#[test]
fn the_drivers_parameters_are_covered_read_only_and_nothing_else_is_mounted() -> Result {
    on_new_and_old_kernels(Driver::Generated, |node| {
        let params = add_params(node);
        edit_spec(node, Driver::Generated, |edits| {
            edits["hooks"].as_array_mut().unwrap().insert(0, params)
        });
        let script = "cat /proc/driver/nvidia/params; grep params /proc/self/mountinfo | cut -d' ' -f5,6 | cut -d, -f1";
        let seen = with_gpu(node, &images::debian(), script).run()?.success();
        assert_eq!(
            seen,
            PARAMS.replace("Files: 1", "Files: 0") + "/proc/driver/nvidia/params ro\n"
        );
        assert_eq!(node.read("/proc/driver/nvidia/params"), PARAMS);
        Ok(())
    })
}

#[test]
fn a_spec_from_before_soname_links_were_listed_still_gives_libcuda() -> Result {
    let node = node(Driver::Generated);
    let folder = multiarch();
    edit_spec(&node, Driver::Generated, |edits| {
        edits["hooks"] = json!([
            hook(&format!(
                "nvidia-ctk hook create-symlinks --link libcuda.so.1::{folder}/libcuda.so"
            )),
            hook(&format!(
                "nvidia-ctk hook update-ldcache --ldconfig-path /sbin/ldconfig.real --folder {folder}"
            )),
        ]);
    });
    let loaded = with_gpu(&node, &images::rhel(), "/load libcuda.so.1")
        .run()?
        .success();
    assert_eq!(
        loaded,
        format!("libcuda.so.1 => {folder}/libcuda.so.550.163.01\n")
    );
    node.assert_clean();
    Ok(())
}

#[test]
fn other_hooks_run_in_their_place_and_see_the_mounts() -> Result {
    let node = node(Driver::Mokka);
    let note = |name: &str| {
        shell_hook(&format!(
            "test -s usr/bin/nvidia-smi; echo {name} $(grep -c libnvidia-ml etc/ld.so.cache) >>order"
        ))
    };
    node.write_program(
        "/usr/bin/nvidia-cdi-hook",
        format!("#!/bin/sh\n{ENTER_ROOT}\necho \"$1 $(grep -c '\"bundle\"')\" >>order\n"),
    );
    edit_spec(&node, Driver::Mokka, |edits| {
        push(
            &mut edits["hooks"],
            hook("nvidia-cdi-hook hook-of-the-future --flag"),
        );
        push(&mut edits["hooks"], note("after"));
    });
    let task = with_gpu(&node, &images::debian(), "cat /order").spec(|spec| {
        let legacy =
            json!({"path": "/usr/bin/nvidia-container-runtime-hook", "args": ["hook", "prestart"]});
        spec["hooks"] = json!({"prestart": [legacy], "createContainer": [note("before")]});
    });
    assert_eq!(
        task.run()?.success(),
        "before 0\nhook-of-the-future 1\nafter 1\n"
    );

    node.remove("/usr/bin/nvidia-cdi-hook");
    assert_eq!(
        with_gpu(&node, &images::debian(), "cat /order")
            .run()?
            .success(),
        "after 1\n"
    );
    expect_in_log(&node, &["warn", "hook-of-the-future"]);
    node.assert_clean();
    Ok(())
}

#[test]
fn a_graphics_step_that_fails_is_logged_and_any_other_fails_the_create() -> Result {
    let node = node(Driver::Generated);
    let folder = multiarch();
    let in_the_way = Layer::new()
        .file(&format!("{folder}/gbm"), "")
        .file("/etc/nvidia", "")
        .file("/etc/vulkan", "");
    let image = images::debian().layer(in_the_way);
    assert_eq!(
        with_gpu(&node, &image, "nvidia-smi -L").run()?.success(),
        Driver::Generated.listing(&[1])
    );
    for path in ["nvidia-drm_gbm.so", "10-container.conf", "nvidia_icd.json"] {
        expect_in_log(&node, &["warn", path, "only graphics"]);
    }

    let image = images::debian().layer(Layer::new().folder(&format!("{folder}/libcuda.so.1")));
    let error = with_gpu(&node, &image, "true").run().unwrap_err();
    assert!(
        error.message().contains("create-symlinks: cannot link")
            && error.message().contains("libcuda.so.1"),
        "{error}"
    );
    node.assert_clean();
    Ok(())
}

#[test]
fn the_pass_runs_and_warns_from_a_user_namespace_on_containerd_2() -> Result {
    let node = node(Driver::Generated);
    // The namespace's root cannot reach the shim, so the pass runs from a copy.
    node.sh("chmod 700 /usr/local/bin");
    node.sh("mkdir -p /opt/runtime; mv /usr/local/bin/runc /opt/runtime; ln -s /opt/runtime/runc /usr/local/bin");
    let image = images::debian().layer(Layer::new().file("/etc/nvidia", ""));
    let pod = node.pod().user_namespace(200_000).run()?;
    let output = pod
        .container(&image, &["nvidia-smi", "-L"])
        .gpus("1")
        .run()?;
    assert_eq!(output.success(), Driver::Generated.listing(&[1]));
    expect_in_log(&node, &["warn", "10-container.conf", "only graphics"]);
    pod.remove()?;
    node.assert_clean();
    Ok(())
}
