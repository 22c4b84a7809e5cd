//! STAND-IN GPU drivers: files, device nodes and a CDI spec, with no hardware behind them.

pub mod bare;
mod generated;
mod mokka;
mod packaged;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::stat::{Mode, SFlag, makedev, mknod};
use serde_json::{Value, json};

use crate::host::write_file;
use crate::{Host, Output};

/// The shape of a node's driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    /// Four GB300s as Mokka 0.5 lays them out, or the real tree that `CDI_SHIM_MOKKA` names.
    Mokka,
    /// Eight H100s as `nvidia-ctk cdi generate` describes them: 32 mounts and 6 hooks.
    Generated,
    /// Eight A100s in Mokka's NVML, among Debian's real driver files. It comes with no spec.
    Packaged,
}

impl Driver {
    /// Where the spec is written.
    pub const SPEC_PATH: &str = "/run/cdi/nvidia.yaml";

    pub fn gpus(self) -> u32 {
        match self {
            Self::Mokka => 4,
            Self::Generated | Self::Packaged => 8,
        }
    }

    pub fn uuid(self, gpu: u32) -> String {
        let prefix = match self {
            Self::Mokka => "b300b300",
            Self::Generated => "01000100",
            Self::Packaged => "4d4f434b",
        };
        format!("GPU-{prefix}-0000-0000-0000-{gpu:012}")
    }

    /// What `nvidia-smi -L` prints in a container that has just these GPUs.
    pub fn listing(self, gpus: &[u32]) -> String {
        let model = match self {
            Self::Mokka => "NVIDIA GB300 NVL",
            Self::Generated => "NVIDIA H100 80GB HBM3",
            Self::Packaged => "Mock NVIDIA A100-SXM4-40GB",
        };
        let line = |(index, &gpu)| format!("GPU {index}: {model} (UUID: {})\n", self.uuid(gpu));
        gpus.iter().enumerate().map(line).collect()
    }

    /// The CDI spec. Change it, and give it to [`Host::write_yaml`].
    pub fn spec(self) -> Value {
        let (version, edits, node): (_, _, fn(u32) -> Value) = match self {
            Self::Mokka => ("0.6.0", mokka::edits(), mokka::gpu_node),
            Self::Generated => ("0.5.0", generated::edits(), generated::gpu_node),
            Self::Packaged => panic!("only discovery knows this driver's spec"),
        };
        let device = |name: String, nodes: Vec<Value>| json!({"name": name, "containerEdits": {"deviceNodes": nodes}});
        let gpus = 0..self.gpus();
        let by_index = gpus
            .clone()
            .map(|gpu| device(gpu.to_string(), vec![node(gpu)]));
        let by_uuid = gpus
            .clone()
            .map(|gpu| device(self.uuid(gpu), vec![node(gpu)]));
        let all = device("all".into(), gpus.map(node).collect());
        let devices: Vec<_> = by_index.chain(by_uuid).chain([all]).collect();
        json!({"cdiVersion": version, "kind": "nvidia.com/gpu", "devices": devices, "containerEdits": edits})
    }

    /// Writes the files, the device nodes and the spec, with `root` standing for `/`.
    pub fn install(self, root: &Path) {
        let root = Root(root);
        match self {
            Self::Mokka => mokka::install(&root),
            Self::Generated => generated::install(&root),
            Self::Packaged => panic!("this driver needs a node: give it to the builder"),
        }
        root.write(Self::SPEC_PATH, &yaml(&self.spec()));
    }
}

impl Host {
    /// Installs the driver's files, and shows its module in `/proc`. It makes no device node and no
    /// spec. Call it again after a change to the driver.
    pub fn load_bare_driver(&self, driver: &bare::BareDriver) {
        self.cover_procfs();
        self.inside(|| {
            driver.write_procfs(Path::new("/proc"));
            driver.write_libraries(Path::new("/usr/lib64"));
            driver.write_smi(Path::new("/usr/bin"));
        });
    }

    /// Makes the driver's part of `/proc` writable.
    fn cover_procfs(&self) {
        if !self.exists("/proc/driver/nvidia") {
            self.sh("mount -t tmpfs tmpfs /proc/driver
                touch /run/node/devices; mount --bind /run/node/devices /proc/devices");
        }
    }

    pub fn write_yaml(&self, path: impl AsRef<Path>, value: &Value) {
        self.write(path, yaml(value));
    }
}

fn yaml(value: &Value) -> String {
    serde_saphyr::to_string(value).expect("JSON is YAML")
}

fn hook(args: &[&str]) -> Value {
    let args = [&["nvidia-cdi-hook"], args].concat();
    json!({"hookName": "createContainer", "path": "/usr/bin/nvidia-cdi-hook", "args": args})
}

/// The folder that a driver is installed under.
struct Root<'a>(&'a Path);

impl Root<'_> {
    fn join(&self, path: &str) -> PathBuf {
        self.0.join(path.trim_start_matches('/'))
    }

    fn write(&self, path: &str, content: &str) {
        write_file(&self.join(path), content.as_bytes(), 0o644);
    }

    fn folder(&self, path: &str) {
        fs::create_dir_all(self.join(path)).expect("make a folder of the driver");
    }

    /// Copies by another process: a child forked here could hold a program open, and make it busy.
    fn copy(&self, source: &Path, path: &str) {
        self.folder(path.rsplit_once('/').expect("the path is absolute").0);
        let mut cp = Command::new("cp");
        cp.args(["-aT", "--remove-destination"])
            .arg(source)
            .arg(self.join(path));
        Output::from(cp.output().expect("run cp")).success();
    }

    fn device(&self, path: &str, major: u32, minor: u32) {
        self.folder(path.rsplit_once('/').expect("the path is absolute").0);
        let path = self.join(path);
        let _ = fs::remove_file(&path);
        let number = makedev(major.into(), minor.into());
        mknod(&path, SFlag::S_IFCHR, Mode::empty(), number).expect("make a device node");
        fs::set_permissions(&path, fs::Permissions::from_mode(0o666))
            .expect("open up a device node");
    }
}

impl crate::Host {
    /// Empties the PCI bus and removes Mokka's folder, in this host's mount namespace alone.
    pub fn remove_gpus(&self) {
        self.sh("mount -t tmpfs pci /sys/bus/pci/devices");
        self.sh("umount /var/lib/nvml-mock; rm -r /var/lib/nvml-mock");
    }
}
