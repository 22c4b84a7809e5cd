//! CUDA images on a node with no driver and no spec.

use super::*;

const PCI: &str = "/sys/bus/pci/devices";

#[test]
fn all_starts_without_devices_unless_a_driver_is_on_its_way() -> Result {
    let node = Node::builder().start();
    node.remove_gpus();
    let (pod, exempt) = (
        node.pod().run()?,
        node.pod().namespace("kube-system").run()?,
    );
    for pod in [&pod, &exempt] {
        let cuda = pod.script("ls /dev | grep nvidia; echo $NVIDIA_VISIBLE_DEVICES");
        assert_eq!(printed(cuda.env(&asking("all")).run()), "all");
    }
    assert_logs(&node, "this node has no NVIDIA driver");

    node.write(format!("{PCI}/0000:3b:00.0/vendor"), "0x10de\n");
    node.write(format!("{PCI}/0000:3b:00.0/class"), "0x030200\n");
    assert_fails(container(&exempt, "all").run(), &["nvidia.com/gpu=all"]);
    node.sh(&format!("rm -r {PCI}/*; mkdir /var/lib/nvml-mock"));
    assert_fails(container(&exempt, "all").run(), &["nvidia.com/gpu=all"]);
    pod.remove()?;
    exempt.remove()?;
    node.assert_clean();
    Ok(())
}
