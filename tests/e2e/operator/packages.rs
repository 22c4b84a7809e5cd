//! What `make package` builds.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use testnode::{Driver, Image, Node, Output, Result, SHIM_PATH, settings};

use super::{BUNDLED_SHIM, CLI, Operate, RESTART, repository, start, stock};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
pub const ARCH: &str = if cfg!(target_arch = "aarch64") {
    "arm64"
} else {
    "amd64"
};

/// Copies the package whose name ends so to the node, away from the checkout.
pub fn deliver(node: &Node, ending: &str) -> String {
    static PACKAGES: LazyLock<Vec<(PathBuf, Vec<u8>)>> = LazyLock::new(|| {
        let folder = tempfile::tempdir().unwrap();
        let mut script = Command::new(repository().join("packaging/package.sh"));
        Output::from(
            script
                .arg(ARCH)
                .arg(settings::dist())
                .arg(folder.path())
                .output()
                .unwrap(),
        )
        .success();
        let files = folder
            .path()
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().path());
        files
            .map(|path| (path.clone(), std::fs::read(path).unwrap()))
            .collect()
    });
    let found = PACKAGES
        .iter()
        .find(|(path, _)| path.to_string_lossy().ends_with(ending));
    let (path, content) = found.unwrap_or_else(|| panic!("no package ends in {ending:?}"));
    let copy = Path::new("/opt/downloads").join(path.file_name().unwrap());
    node.write(&copy, content);
    copy.display().to_string()
}

/// A running node with no file of ours.
pub fn bare_node() -> Node {
    start(stock(), |node| {
        drop(node.sh(&format!("rm {CLI} {BUNDLED_SHIM}")))
    })
}

#[test]
fn the_deb_installs_and_its_removal_leaves_the_node_working() -> Result {
    let node = bare_node();
    let files = node.files();
    node.run(&["dpkg", "--install", &deliver(&node, ".deb")])
        .success();
    assert_eq!(node.files(), files, "the package changes nothing by itself");
    node.run(&["cdi-shim", "install", RESTART]).success();
    node.run(&["cdi-shim", "doctor", "--strict"]).success();
    let request = format!("NVIDIA_VISIBLE_DEVICES={}", Driver::Mokka.uuid(3));
    let flags = ["--runtime", "io.containerd.cdi.v2", "--env", &request];
    let output = node.ctr_run(&flags, &Image::debian(), &["nvidia-smi", "-L"]);
    assert_eq!(output.success(), Driver::Mokka.listing(&[3]));
    let completed =
        "bash -c '. /usr/share/bash-completion/completions/cdi-shim; complete -p cdi-shim'";
    assert!(node.sh(completed).contains("cdi-shim"));

    node.run(&["dpkg", "--purge", "cdi-shim"]).success();
    assert!(!node.exists("/usr/bin/cdi-shim") && node.exists(SHIM_PATH));
    node.assert_gpu_pod_works("")
}

#[test]
fn the_rpm_installs() -> Result {
    let node = bare_node();
    let rpm = deliver(&node, ".rpm");
    node.sh(&format!("rpm --dbpath /var/lib/rpm --install --nodeps {rpm}; rpm --dbpath /var/lib/rpm --verify --nodeps cdi-shim"));
    node.run(&["cdi-shim", "install", RESTART]).success();
    node.assert_gpu_pod_works("")
}

#[test]
#[ignore = "a whole release build: make test-cargo-install"]
fn cargo_install_from_git() -> Result {
    let root = std::env::var("CDI_SHIM_CARGO_ROOT").expect("run `make test-cargo-install`");
    let node = bare_node();
    for name in ["cdi-shim", "containerd-shim-cdi-v2"] {
        node.install(
            format!("{root}/bin/{name}"),
            format!("/opt/home/.cargo/bin/{name}"),
        );
    }
    // As a home folder is: the shim must not be run from there.
    node.sh("chmod 700 /opt/home");
    node.run(&["/opt/home/.cargo/bin/cdi-shim", "install", RESTART])
        .success();
    node.remove("/opt/home");
    node.assert_gpu_pod_works("")
}
