//! The guest as a stock Kubernetes node: containerd and a standalone kubelet, under systemd.

use std::fs;
use std::io::{self, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use testnode::{Cri, Driver, Image, Output, SOCKET, settings};

pub const CONFIG_PATH: &str = "/etc/containerd/config.toml";
pub const CONFIG: &str = include_str!("containerd.toml");
pub const MANIFESTS: &str = "/etc/kubernetes/manifests";

const KUBELET_UNIT: &str = "\
[Unit]
After=containerd.service

[Service]
ExecStart=/usr/local/bin/kubelet --config /etc/kubernetes/kubelet.yaml --v 2

[Install]
WantedBy=multi-user.target
";
const NETWORK: &str = r#"{"cniVersion": "1.0.0", "name": "pods", "plugins": [
    {"type": "ptp", "ipam": {"type": "host-local", "subnet": "192.0.2.0/24", "dataDir": "/run/ipam"}}]}"#;

pub fn cri() -> Cri {
    Cri::connect(SOCKET)
}

/// What the kubelet answers at `/stats/summary`, once it has an answer.
pub fn kubelet_stats() -> Option<Value> {
    let mut stream = TcpStream::connect("127.0.0.1:10255").ok()?;
    (stream.write_all(b"GET /stats/summary HTTP/1.0\r\n\r\n")).ok()?;
    let answer = io::read_to_string(stream).ok()?;
    serde_json::from_str(answer.split_once("\r\n\r\n")?.1).ok()
}

pub fn uptime() -> Duration {
    nix::sys::sysinfo::sysinfo()
        .expect("ask the kernel")
        .uptime()
}

/// Reports progress, with the time since the boot.
pub fn step(text: &str) {
    println!("[{:>4} s] {text}", uptime().as_secs());
}

#[track_caller]
pub fn sh(script: &str) -> String {
    Output::from(
        Command::new("sh")
            .args(["-ec", script])
            .output()
            .expect("run sh"),
    )
    .success()
}

/// Runs the operator's command, shows what it said and asserts success.
#[track_caller]
pub fn cdi_shim(arguments: &str) -> String {
    let mut command = Command::new(settings::dist().join("cdi-shim"));
    let output = Output::from(
        command
            .args(arguments.split(' '))
            .output()
            .expect("run cdi-shim"),
    );
    step(&format!(
        "cdi-shim {arguments}\n{}{}",
        output.stderr, output.stdout
    ));
    output.success()
}

pub fn write(path: &str, content: impl AsRef<[u8]>) {
    fs::create_dir_all(Path::new(path).parent().expect("a folder")).expect("make a folder");
    fs::write(path, content).expect("write a file");
}

fn install(source: PathBuf, target: &str) {
    let output = Command::new("install")
        .arg("-D")
        .arg(source)
        .arg(target)
        .output();
    Output::from(output.expect("run install")).success();
}

pub fn set_up() {
    // Debian's unit, with the builds that the other tests use.
    for name in ["containerd", "containerd-shim-runc-v2", "ctr"] {
        install(
            settings::containerd().join(name),
            &format!("/usr/bin/{name}"),
        );
    }
    install(settings::runc(), "/usr/sbin/runc");
    let setting = |name| settings::path(name).unwrap_or_else(|| panic!("{name} is not set"));
    install(setting("CDI_SHIM_KUBELET"), "/usr/local/bin/kubelet");
    install(
        setting("CDI_SHIM_DEVICE_PLUGIN"),
        "/opt/plugin/device-plugin",
    );

    write(CONFIG_PATH, CONFIG);
    write("/etc/cni/net.d/10-pods.conflist", NETWORK);
    write("/etc/kubernetes/kubelet.yaml", include_str!("kubelet.yaml"));
    write("/etc/systemd/system/kubelet.service", KUBELET_UNIT);
    fs::create_dir(MANIFESTS).expect("make the folder for pods");
    Driver::Mokka.install(Path::new("/"));
    sh(&format!("mv {} /var/lib/nvml-mock/", Driver::SPEC_PATH));

    sh("systemctl enable containerd kubelet; systemctl start containerd kubelet");
    step(sh("containerd --version; runc --version | head -n 1; kubelet --version").trim());
    for image in [Image::pause(), Image::debian()] {
        write("/run/image.tar", image.archive());
        sh("ctr --namespace k8s.io images import /run/image.tar");
    }
    step("images are imported");
}
