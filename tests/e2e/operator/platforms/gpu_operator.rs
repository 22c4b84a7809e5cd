//! Pods shaped like those of the GPU Operator with its toolkit off.

use k8s_cri::v1::MountPropagation;
use serde_json::Value;
use testnode::{Allocation, Driver, Image, Result};

use crate::operator::{Operate, packaging_file, start, stock};

const DRIVER: Driver = Driver::Generated;

#[test]
fn the_validator_the_operands_and_a_workload_run() -> Result {
    let values: Value =
        serde_saphyr::from_str(&packaging_file("gpu-operator/values.yaml")).unwrap();
    assert_eq!(values["toolkit"]["enabled"], false);
    let node = start(stock().driver(DRIVER), |node| {
        drop(node.sh("mkdir -p /run/nvidia/validations"))
    });
    node.change(&["install"]).success();
    node.served();
    // No operand has an allocation.
    node.allocate(&[Allocation::new("user", "cuda", &DRIVER.uuid(5))]);
    let image = Image::debian()
        .named("operand")
        .env("NVIDIA_VISIBLE_DEVICES=all");
    let every_gpu = DRIVER.listing(&Vec::from_iter(0..DRIVER.gpus()));
    let operand = || node.pod().handler("nvidia").namespace("gpu-operator");

    let pod = operand().security(|it| it.privileged = true).run()?;
    let script = "nvidia-smi -L && : >/run/nvidia/validations/toolkit-ready";
    let validator = (pod.container(&image, &["sh", "-c", script]))
        .security(|it| it.privileged = true)
        .mount("/run/nvidia/validations", "/run/nvidia/validations", false)
        .config(|it| it.mounts[0].set_propagation(MountPropagation::PropagationBidirectional));
    assert_eq!(validator.run()?.success(), every_gpu);
    assert!(node.exists("/run/nvidia/validations/toolkit-ready"));
    pod.remove()?;

    let pod = operand().run()?;
    let plugin = (pod.container(&image, &["nvidia-smi", "-L"]))
        .env("NVIDIA_MIG_MONITOR_DEVICES=all")
        .security(|it| {
            it.capabilities.get_or_insert_default().add_capabilities = vec!["SYS_ADMIN".into()]
        });
    assert_eq!(plugin.run()?.success(), every_gpu);
    let exporter = (pod.container(&image, &["nvidia-smi", "-L"])).security(|it| {
        it.capabilities.get_or_insert_default().drop_capabilities = vec!["ALL".into()]
    });
    let resources = "/var/lib/kubelet/pod-resources";
    let exporter = exporter.mount(resources, resources, true);
    assert_eq!(exporter.run()?.success(), every_gpu);
    pod.remove()?;

    for handler in ["nvidia", "nvidia-cdi", "nvidia-legacy"] {
        let pod = node.pod().handler(handler).uid("user").run()?;
        let workload = pod.container(&image, &["nvidia-smi", "-L"]).name("cuda");
        let output = workload
            .env(&format!("NVIDIA_VISIBLE_DEVICES={}", DRIVER.uuid(5)))
            .run()?;
        assert_eq!(output.success(), DRIVER.listing(&[5]));
        pod.remove()?;
    }
    node.assert_clean();
    Ok(())
}
