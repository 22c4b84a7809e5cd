//! What `install`, `doctor` and `explain` foresee of the guard.

use super::*;

const ALL: &str = "NVIDIA_VISIBLE_DEVICES=all";

fn start_cuda_image<'a>(pod: &Pod<'a>, name: &str) -> Result<Container<'a>> {
    pod.script("exec sleep 1000").name(name).env(ALL).start()
}

#[test]
fn only_those_who_would_lose_a_gpu_are_listed() -> Result {
    let node = stock_node();
    let plugins = "/var/lib/kubelet/device-plugins";
    let agents = node.pod().namespace("agents").run()?;
    let plugin = agents.script("exec sleep 1000").env(ALL);
    plugin.mount(plugins, plugins, false).start()?;
    node.write_program("/opt/config-manager", "#!/bin/sh\nexec sleep 1000\n");
    let helper = agents.container(&Image::busybox(), &["config-manager"]);
    let helper = helper.mount("/opt/config-manager", "/bin/config-manager", true);
    helper.env(ALL).start()?;
    start_cuda_image(&node.pod().without_kubelet().run()?, "by-hand")?;
    node.change(&["install", "--dry-run"]).success();

    // No device plugin has ever registered here.
    start_cuda_image(&node.pod().run()?, "greedy")?;
    assert_exit(&node.change(&["install"]), 3, &["/greedy: withheld"]);
    node.change(&["install", "--guard=audit"]).success();
    let doctor = node.cli(&["doctor"]).stdout;
    let withheld = Vec::from_iter(doctor.lines().filter(|it| it.contains(": withheld")));
    assert_eq!(withheld.len(), 2, "{doctor}");
    assert!(withheld[0].contains("no kubelet created it"), "{doctor}");
    assert!(withheld[1].contains("/greedy"), "{doctor}");

    node.change(&["install", "--guard=auto"]).success();
    let explained = node.cli(&["explain", "all", "--namespace=team"]);
    assert_exit(&explained, 0, &["withheld"]);
    Ok(())
}

#[test]
fn an_upgrade_stops_for_a_container_that_the_older_shim_let_pass() -> Result {
    let node = stock_node();
    node.change(&["install"]).success();
    node.served();
    let pod = node.pod().run()?;
    start_cuda_image(&pod, "had-none")?;
    // This stands for a shim whose guard was waiting for a device plugin.
    node.write(SETTINGS, "[guard]\nmode = 'off'\n");
    start_cuda_image(&pod, "has-all")?;
    node.remove(SETTINGS);

    node.sh(&format!("echo >>{BUNDLED_SHIM}"));
    let output = node.change(&["install"]);
    assert_exit(&output, 3, &["/has-all"]);
    assert!(!output.stderr.contains("had-none"), "{output:#?}");
    node.change(&["install", "--guard=auto"]).success();
    node.change(&["install"]).success();
    Ok(())
}

#[test]
fn cuda_images_on_a_node_without_gpus_need_no_decision() -> Result {
    let node = start(Node::builder().shim(Shim::Stock), |node| node.remove_gpus());
    start_cuda_image(&node.pod().run()?, "cuda")?;
    let output = node.change(&["install"]).success();
    assert!(!output.contains("recreate"), "{output}");
    node.cli(&["doctor"]).success();
    Ok(())
}
