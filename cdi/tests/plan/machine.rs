//! A machine in a folder, with a stand-in driver. Its device nodes are links to devices that every
//! machine has, and its programs are scripts, so no test makes a node or loads a module.

#[path = "../../../tests/src/driver/bare.rs"]
pub mod bare;

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::{Command, Output};
use std::time::Duration;

use cdi::spec::{ContainerEdits, Spec};
use cdi::{Access, Discovered, Settings};
use tempfile::TempDir;

use self::bare::BareDriver;

pub const LIBRARIES: &str = "usr/lib64";
pub const PROGRAMS: &str = "usr/bin";

pub struct Machine {
    root: TempDir,
    pub driver: BareDriver,
    pub settings: Settings,
    programs: PathBuf,
}

/// Through `sh`, since a script that another test's child still holds open cannot be executed.
pub fn run(command: Command, _: Duration) -> io::Result<Output> {
    let mut shell = Command::new("sh");
    shell.arg(command.get_program()).args(command.get_args());
    shell.envs(
        command
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    shell.output()
}

impl Machine {
    pub fn new(gpus: u32) -> Self {
        Self::with(BareDriver::new(gpus))
    }

    pub fn with(driver: BareDriver) -> Self {
        Self::laid_out(driver, LIBRARIES, PROGRAMS)
    }

    pub fn laid_out(driver: BareDriver, libraries: &str, programs: &str) -> Self {
        let root = tempfile::tempdir().unwrap();
        let at = |path: &str| root.path().join(path);
        let mut settings = Settings {
            machine_root: root.path().into(),
            spec_dirs: vec![at("etc/cdi"), at("run/cdi")],
            ..Settings::default()
        };
        settings.guard.checkpoint = at("checkpoint");
        driver.write_libraries(&at(libraries));
        let machine = Self {
            programs: at(programs),
            root,
            driver,
            settings,
        };
        machine.load();
        machine
    }

    /// Makes the kernel's side match `self.driver`.
    pub fn load(&self) {
        self.driver.write_procfs(&self.path("proc"));
        self.driver.write_smi(&self.programs);
        let mut nodes =
            Vec::from(["ctl", "-caps/nvidia-cap1", "-caps/nvidia-cap2"].map(String::from));
        if self.driver.uvm_major.is_some() {
            nodes.extend(["-uvm".into(), "-uvm-tools".into()]);
        }
        for gpu in &self.driver.gpus {
            nodes.push(gpu.minor.to_string());
            let first = gpu.slices.iter().flatten().map(|it| gpu.capability(it.1));
            nodes.extend(
                first
                    .flat_map(|it| [it, it + 1])
                    .map(|it| format!("-caps/nvidia-cap{it}")),
            );
        }
        for node in nodes {
            self.node(&format!("dev/nvidia{node}"));
        }
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path)
    }

    pub fn node(&self, path: &str) {
        if !self.path(path).exists() {
            self.link(path, "/dev/null");
        }
    }

    pub fn link(&self, path: &str, target: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        symlink(target, self.path(path)).unwrap();
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        bare::write(&self.path(path), content);
    }

    pub fn script(&self, path: &str, text: &str) {
        self.write(path, text);
        fs::set_permissions(self.path(path), Permissions::from_mode(0o755)).unwrap();
    }

    pub fn remove(&self, path: &str) {
        let path = self.path(path);
        fs::remove_file(&path)
            .or_else(|_| fs::remove_dir_all(&path))
            .unwrap();
    }

    /// Has `nvidia-smi` run these commands before it answers.
    pub fn before_smi(&self, commands: &str) {
        bare::write(&BareDriver::smi_file(&self.programs, "before"), commands);
    }

    /// The arguments of each run of `nvidia-smi`.
    pub fn smi_runs(&self) -> Vec<String> {
        let runs = fs::read_to_string(BareDriver::smi_file(&self.programs, "runs")).unwrap();
        runs.lines().map(Into::into).collect()
    }

    #[track_caller]
    pub fn discover(&self) -> Discovered {
        let found = cdi::generate(&self.settings, &Access::full(&run)).unwrap();
        let text = serde_saphyr::to_string(&found.spec).unwrap();
        assert_eq!(Spec::parse(&text).as_ref(), Ok(&found.spec));
        found
    }

    #[track_caller]
    pub fn failure(&self) -> String {
        let outcome = cdi::generate(&self.settings, &Access::full(&run));
        outcome.unwrap_err().to_string()
    }

    /// Each mount as `destination`, or as `destination<source` if those differ.
    pub fn mounts(&self, spec: &Spec) -> Vec<String> {
        let root = self.root.path().to_str().unwrap();
        let mounts = spec.container_edits.mounts.iter();
        Vec::from_iter(
            mounts.map(|it| match it.host_path.strip_prefix(root).unwrap() {
                source if source == it.container_path => source.into(),
                source => format!("{}<{source}", it.container_path),
            }),
        )
    }
}

/// The nodes of the device of that name, such as `nvidia0 dri/card1`.
pub fn nodes_of(spec: &Spec, name: &str) -> Option<String> {
    let device = spec.devices.iter().find(|device| device.name == name)?;
    Some(node_names(&device.container_edits))
}

pub fn node_names(edits: &ContainerEdits) -> String {
    let names = edits
        .device_nodes
        .iter()
        .map(|it| it.path.replace("/dev/", ""));
    Vec::from_iter(names)
        .join(" ")
        .replace("nvidia-caps/nvidia-", "")
}

/// Each hook's arguments, without the program's name.
pub fn hooks(edits: &ContainerEdits) -> Vec<String> {
    edits
        .hooks
        .iter()
        .map(|hook| hook.args[1..].join(" "))
        .collect()
}
