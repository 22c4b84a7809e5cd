//! A STAND-IN for a node that has NVIDIA's driver and nothing else of NVIDIA's: the module's
//! procfs, small libraries, and an `nvidia-smi` that prints prepared answers.
//!
//! It makes no device node, and uses only `std`, since the `cdi` crate's tests include it too.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

/// Notes each run beside its answers. A file `before` there is run first, to fail or to hang.
const NVIDIA_SMI: &str = r#"#!/bin/sh
answers=$0.answers
echo "$*" >>"$answers/runs"
[ ! -e "$answers/before" ] || . "$answers/before"
case $1 in
-L) cat "$answers/list" ;;
-q) cat "$answers/report" ;;
*) cat "$answers/table" ;;
esac
! grep -q Unable "$answers/list"
"#;

#[derive(Clone, Debug)]
pub struct BareDriver {
    pub version: &'static str,
    /// In PCI order.
    pub gpus: Vec<BareGpu>,
    /// `None` while `nvidia-uvm` is not loaded.
    pub uvm_major: Option<u32>,
}

#[derive(Clone, Debug, Default)]
pub struct BareGpu {
    pub number: u32,
    pub minor: u32,
    /// In MIG mode, each slice's index and GPU instance.
    pub slices: Option<Vec<(u32, u32)>>,
    /// procfs does not know its UUID.
    pub asleep: bool,
    pub excluded: bool,
    pub lost: bool,
}

impl BareGpu {
    pub fn new(number: u32) -> Self {
        Self {
            number,
            minor: number,
            ..Self::default()
        }
    }

    pub fn uuid(&self) -> String {
        format!("GPU-ba5eba11-0000-0000-0000-{:012}", self.number)
    }

    pub fn slice_uuid(&self, instance: u32) -> String {
        format!("MIG-ba5eba11-0000-0000-{instance:04}-{:012}", self.number)
    }

    pub fn address(&self) -> String {
        format!("0000:{:02x}:00.0", 0x1a + 0x10 * self.number)
    }

    /// The minor number of a GPU instance's capability. Its compute instance has the next.
    pub fn capability(&self, instance: u32) -> u32 {
        3 + 135 * self.minor + 9 * instance
    }

    fn information(&self) -> String {
        let uuid = if self.asleep {
            "GPU-????????-????".into()
        } else {
            self.uuid()
        };
        let excluded = if self.excluded { "Yes" } else { "No" };
        format!(
            "Model: \t\t Stand-in\nGPU UUID: \t {uuid}\nBus Location: \t {}\nDevice Minor: \t {}\n\
             GPU Excluded:\t {excluded}\n",
            self.address(),
            self.minor
        )
    }
}

impl BareDriver {
    pub const CAPS_MAJOR: u32 = 238;

    pub fn new(gpus: u32) -> Self {
        Self {
            version: "550.163.01",
            gpus: (0..gpus).map(BareGpu::new).collect(),
            uvm_major: Some(510),
        }
    }

    /// Writes `devices` and `driver/nvidia` in a folder that stands for `/proc`.
    pub fn write_procfs(&self, proc: &Path) {
        let uvm = self
            .uvm_major
            .map(|it| format!("{it} nvidia-uvm\n"))
            .unwrap_or_default();
        let majors = format!(
            "Character devices:\n195 nvidia\n{} nvidia-caps\n{uvm}",
            Self::CAPS_MAJOR
        );
        write(&proc.join("devices"), majors);
        let folder = proc.join("driver/nvidia");
        let _ = fs::remove_dir_all(&folder);
        let banner = format!(
            "NVRM version: NVIDIA UNIX x86_64 Kernel Module  {}  Tue\n",
            self.version
        );
        write(&folder.join("version"), banner);
        let capability = |path: &str, minor: u32| {
            let access = format!("DeviceFileMinor: {minor}\nDeviceFileMode: 292\n");
            write(&folder.join("capabilities").join(path), access);
        };
        capability("mig/config", 1);
        capability("mig/monitor", 2);
        for gpu in &self.gpus {
            write(
                &folder.join("gpus").join(gpu.address()).join("information"),
                gpu.information(),
            );
            let mig = format!("gpu{}/mig", gpu.minor);
            fs::create_dir_all(folder.join("capabilities").join(&mig)).expect("make a folder");
            for &(_, instance) in gpu.slices.iter().flatten() {
                capability(
                    &format!("{mig}/gi{instance}/access"),
                    gpu.capability(instance),
                );
                capability(
                    &format!("{mig}/gi{instance}/ci0/access"),
                    gpu.capability(instance) + 1,
                );
            }
        }
    }

    /// Writes three libraries with the links that a driver's package has.
    pub fn write_libraries(&self, folder: &Path) {
        for name in ["libcuda", "libnvidia-ml", "libnvidia-ptxjitcompiler"] {
            let (file, soname) = (
                format!("{name}.so.{}", self.version),
                format!("{name}.so.1"),
            );
            write(&folder.join(&file), library(&soname, NATIVE_MACHINE));
            let _ = fs::remove_file(folder.join(&soname));
            symlink(file, folder.join(soname)).expect("link a library");
        }
    }

    /// Writes `nvidia-smi` in a folder, unless it is there, and its answers beside it.
    pub fn write_smi(&self, folder: &Path) {
        let program = folder.join("nvidia-smi");
        if fs::read(&program).ok().as_deref() != Some(NVIDIA_SMI.as_bytes()) {
            write(&program, NVIDIA_SMI);
            fs::set_permissions(&program, Permissions::from_mode(0o755)).expect("set a mode");
            write(&Self::smi_file(folder, "runs"), "");
        }
        let [mut table, mut list, mut report] = [const { String::new() }; 3];
        for (index, gpu) in self.gpus.iter().filter(|gpu| !gpu.excluded).enumerate() {
            let (uuid, address) = (gpu.uuid(), gpu.address().to_uppercase());
            if gpu.lost {
                let line = format!(
                    "Unable to determine the device handle for GPU{address}: GPU is lost\n"
                );
                (table, list) = (table + &line, list + &line);
                continue;
            }
            let mode = if gpu.slices.is_some() {
                "Enabled"
            } else {
                "Disabled"
            };
            table += &format!("{index}, {uuid}, 0000{address}, {mode}, Stand-in\n");
            list += &format!("GPU {index}: Stand-in (UUID: {uuid})\n");
            report += &format!(
                "<gpu id='0000{address}'><uuid>{uuid}</uuid><minor_number>{}</minor_number>\
                 <mig_mode><current_mig>{mode}</current_mig></mig_mode><mig_devices>",
                gpu.minor
            );
            for &(slice, instance) in gpu.slices.iter().flatten() {
                list += &format!(
                    "  MIG 1g.10gb  Device  {slice}: (UUID: {})\n",
                    gpu.slice_uuid(instance)
                );
                report += &format!(
                    "<mig_device><index>{slice}</index><gpu_instance_id>{instance}</gpu_instance_id>\
                     <compute_instance_id>0</compute_instance_id></mig_device>"
                );
            }
            report += "</mig_devices></gpu>";
        }
        write(&Self::smi_file(folder, "table"), table);
        write(&Self::smi_file(folder, "list"), list);
        write(
            &Self::smi_file(folder, "report"),
            format!("<log>{report}</log>"),
        );
    }

    /// A file of the `nvidia-smi` in `folder`, such as `runs` or `before`.
    pub fn smi_file(folder: &Path, name: &str) -> PathBuf {
        folder.join("nvidia-smi.answers").join(name)
    }
}

/// This processor's number in an ELF header.
pub const NATIVE_MACHINE: u16 = if cfg!(target_arch = "aarch64") {
    183
} else {
    62
};

/// A 64-bit shared library that has a soname and no code.
pub fn library(soname: &str, machine: u16) -> Vec<u8> {
    const DYNAMIC: u64 = 64 + 2 * 56;
    const STRINGS: u64 = DYNAMIC + 4 * 16;
    let size = STRINGS + 64;
    let header = [
        u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\0"),
        0,
        3 | u64::from(machine) << 16 | 1 << 32,
        0,
        64,
        0,
        64 << 32 | 56 << 48,
        2,
    ];
    // Type and flags, offset, two addresses, two sizes, alignment.
    let load = [1 | 6 << 32, 0, 0, 0, size, size, 4096];
    let dynamic = [2 | 6 << 32, DYNAMIC, DYNAMIC, DYNAMIC, 64, 64, 8];
    // DT_STRTAB, DT_SYMTAB, DT_SONAME and DT_NULL.
    let entries = [5, STRINGS, 6, STRINGS, 14, 1, 0, 0];
    let words = [&header[..], &load, &dynamic, &entries].concat();
    let mut bytes = Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    bytes.push(0);
    bytes.extend(soname.bytes());
    bytes.resize(size as usize, 0);
    bytes
}

pub fn write(path: &Path, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().expect("a file in a folder")).expect("make a folder");
    fs::write(path, content).expect("write a file of the driver");
}
