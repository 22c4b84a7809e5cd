//! The Talos system extension.

use serde_json::Value;
use testnode::{Result, settings};

use super::{assert_base_spec_applies, merge, runnable, write_base_spec};
use crate::operator::packages::{ARCH, VERSION, deliver};
use crate::operator::{CONFIG, Operate, start, stock};

const PARTS: &str = "/etc/cri/conf.d";
const BASE_PART: &str = "version = 3
[plugins.'io.containerd.cri.v1.runtime']
cdi_spec_dirs = ['/run/cdi']
containerd.runtimes.runc.base_runtime_spec = '/etc/cri/conf.d/base-spec.json'
";
const NVIDIAS_PART: &str = "[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.nvidia]
runtime_type = 'io.containerd.runc.v2'
options.BinaryName = '/usr/local/bin/nvidia-container-runtime'
";

#[test]
fn the_extension_keeps_to_the_allowed_paths_and_serves_gpus() -> Result {
    // Talos has had containerd 2 since before its first CDI spec.
    let builder = stock().containerd(settings::cache().join("containerd/default"));
    let node = start(builder, |node| {
        write_base_spec(node, &format!("{PARTS}/base-spec.json"))
    });
    let archive = deliver(&node, &format!("talos-{VERSION}-{ARCH}.oci.tar"));
    node.ctr(&["images", "import", &archive]).success();
    node.sh(&format!(
        "mkdir /run/extension; ctr images mount localhost/cdi-shim-talos:{VERSION} /run/extension"
    ));

    assert_eq!(
        node.sh("cd /run/extension; find . ! -type d -printf '%P %M\\n' | sort; find . -perm -o+w"),
        "manifest.yaml -rw-r--r--\n\
         rootfs/etc/cri/conf.d/15-cdi-shim.part -rw-r--r--\n\
         rootfs/usr/local/bin/containerd-shim-cdi-v2 -rwxr-xr-x\n"
    );
    // Static: Talos has no glibc of its own.
    node.sh("chroot /run/extension/rootfs /usr/local/bin/containerd-shim-cdi-v2 -v");
    let manifest: Value =
        serde_saphyr::from_str(&node.read("/run/extension/manifest.yaml")).unwrap();
    assert_eq!(
        (&manifest["version"], &manifest["metadata"]["version"]),
        (&"v1alpha1".into(), &VERSION.into())
    );
    for key in ["name", "author", "description"] {
        assert!(manifest["metadata"][key].is_string(), "{key}");
    }

    // A STAND-IN for Talos: it overlays the extension, and merges the parts in the order of their names.
    node.sh("cd /run/extension/rootfs; cp -r etc/cri /etc/; cp usr/local/bin/* /usr/local/bin/");
    node.write(format!("{PARTS}/00-base.part"), BASE_PART);
    node.write(
        format!("{PARTS}/10-nvidia-container-runtime.part"),
        NVIDIAS_PART,
    );
    let mut merged = toml::Table::new();
    for part in node
        .list(PARTS)
        .iter()
        .filter(|name| name.ends_with(".part"))
    {
        merge(
            &mut merged,
            node.read(format!("{PARTS}/{part}")).parse().unwrap(),
        );
    }
    let driver = format!(
        "BinaryName = \"runc\"\nSystemdCgroup = {}",
        settings::systemd()
    );
    let merged = runnable(&node, &merged.to_string()).replace("BinaryName = \"runc\"", &driver);
    node.write(format!("{PARTS}/cri.toml"), merged);
    node.write(
        CONFIG,
        format!("version = 3\nimports = ['{PARTS}/cri.toml']\n"),
    );
    node.restart_containerd();
    for handler in ["", "nvidia-cdi", "nvidia-legacy"] {
        node.assert_gpu_pod_works(handler)?;
    }
    assert_base_spec_applies(&node)
}
