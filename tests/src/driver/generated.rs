//! A stand-in for a driver installed on the node, and the spec that the toolkit would write for it.

use std::fs;

use serde_json::{Value, json};

use super::{Driver, Root, hook};
use crate::settings::fixture;

const VERSION: &str = "550.163.01";
const CONTROL_NODES: [(&str, u32, u32); 4] = [
    ("nvidia-modeset", 195, 254),
    ("nvidia-uvm", 510, 0),
    ("nvidia-uvm-tools", 510, 1),
    ("nvidiactl", 195, 255),
];
const PROGRAMS: [&str; 3] = [
    "/usr/bin/nvidia-cuda-mps-control",
    "/usr/bin/nvidia-debugdump",
    "/usr/bin/nvidia-smi",
];
/// Each under `/usr/share` on the node, and under the given folder in the container.
const GRAPHICS_FILES: [(&str, &str); 3] = [
    ("vulkan/icd.d/nvidia_icd.json", "/etc"),
    ("vulkan/implicit_layer.d/nvidia_layers.json", "/etc"),
    ("glvnd/egl_vendor.d/10_nvidia.json", "/usr/share"),
];

fn library_folder() -> String {
    format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH)
}

/// The soname and the file name of each library.
fn libraries() -> Vec<(String, String)> {
    let entries = fs::read_dir(fixture("generated")).expect("list the stand-in libraries");
    let mut libraries: Vec<_> = entries
        .flatten()
        .map(|entry| {
            let soname = entry.file_name().display().to_string();
            let file = format!(
                "{}.so.{VERSION}",
                soname.split_once(".so.").expect("a soname").0
            );
            (soname, file)
        })
        .collect();
    libraries.sort();
    libraries
}

fn node(name: &str, major: u32, minor: u32) -> Value {
    let path = format!("/dev/{name}");
    let mut node = json!({"path": path, "hostPath": path, "major": major, "fileMode": 0o666, "permissions": "rwm"});
    if minor != 0 {
        node["minor"] = minor.into();
    }
    node
}

pub fn gpu_node(gpu: u32) -> Value {
    node(&format!("nvidia{gpu}"), 195, gpu)
}

fn mount(source: &str, target: &str) -> Value {
    json!({"hostPath": source, "containerPath": target, "options": ["ro", "nosuid", "nodev", "rbind", "rprivate"]})
}

fn symlinks_hook(links: &[(String, String)]) -> Value {
    let folder = library_folder();
    let links: Vec<_> = links
        .iter()
        .map(|(link, target)| format!("{target}::{folder}/{link}"))
        .collect();
    let flags = links.iter().flat_map(|link| ["--link", link]);
    hook(
        &["create-symlinks"]
            .into_iter()
            .chain(flags)
            .collect::<Vec<_>>(),
    )
}

fn hooks() -> [Value; 6] {
    let mut links = libraries();
    links.retain(|(soname, file)| soname != file);
    links.extend([
        (
            "libGLX_indirect.so.0".into(),
            format!("libGLX_nvidia.so.{VERSION}"),
        ),
        ("libcuda.so".into(), "libcuda.so.1".into()),
        (
            "libnvidia-opticalflow.so".into(),
            "libnvidia-opticalflow.so.1".into(),
        ),
    ]);
    links.sort();
    [
        symlinks_hook(&[(
            "gbm/nvidia-drm_gbm.so".into(),
            "../libnvidia-allocator.so.1".into(),
        )]),
        symlinks_hook(&links),
        hook(&[
            "enable-cuda-compat",
            &format!("--host-driver-version={VERSION}"),
        ]),
        hook(&["update-ldcache", "--folder", &library_folder()]),
        hook(&["disable-device-node-modification"]),
        hook(&["update-application-profile"]),
    ]
    .map(|mut hook| {
        hook["env"] = json!(["NVIDIA_CTK_DEBUG=false"]);
        hook
    })
}

pub fn edits() -> Value {
    let folder = library_folder();
    let mut mounts = Vec::from(PROGRAMS.map(|path| mount(path, path)));
    for (file, target) in GRAPHICS_FILES {
        mounts.push(mount(
            &format!("/usr/share/{file}"),
            &format!("{target}/{file}"),
        ));
    }
    for (_, file) in libraries() {
        let path = format!("{folder}/{file}");
        mounts.push(mount(&path, &path));
    }
    json!({
        "env": [format!("NVIDIA_CTK_LIBCUDA_DIR={folder}"), "NVIDIA_VISIBLE_DEVICES=void"],
        "deviceNodes": CONTROL_NODES.map(|(name, major, minor)| node(name, major, minor)),
        "hooks": hooks(),
        "mounts": mounts,
    })
}

pub fn install(root: &Root) {
    for program in PROGRAMS {
        root.copy(&fixture("nvidia-smi"), program);
    }
    for (file, _) in GRAPHICS_FILES {
        root.write(
            &format!("/usr/share/{file}"),
            "{\"comment\": \"a stand-in\"}\n",
        );
    }
    for (soname, file) in libraries() {
        root.copy(
            &fixture(&format!("generated/{soname}")),
            &format!("{}/{file}", library_folder()),
        );
    }
    for (name, major, minor) in CONTROL_NODES {
        root.device(&format!("/dev/{name}"), major, minor);
    }
    for gpu in 0..Driver::Generated.gpus() {
        root.device(&format!("/dev/nvidia{gpu}"), 195, gpu);
    }
}
