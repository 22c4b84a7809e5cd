//! Device nodes. The kernel modules make none, so some are missing after a boot or a MIG change.

use std::fs::{self, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::stat::{Mode, SFlag, major, makedev, minor, mknod};

use super::access::{Access, complaint};
use super::driver::Driver;
use super::kernel::{Capability, Kernel, NodePolicy};
use super::options::{Options, under};
use crate::spec::DeviceNode;

pub(crate) const CONTROL: &str = "/dev/nvidiactl";
pub(crate) const MODESET: &str = "/dev/nvidia-modeset";
pub(crate) const UVM: [&str; 2] = ["/dev/nvidia-uvm", "/dev/nvidia-uvm-tools"];
pub(crate) const CAPABILITY_PREFIX: &str = "/dev/nvidia-caps/nvidia-cap";
const NVIDIA_MAJOR: u32 = 195;

pub(super) struct Nodes<'a> {
    pub kernel: &'a Kernel,
    dev_root: &'a Path,
    machine: &'a Path,
    policy: NodePolicy,
    may_change: bool,
}

/// A node as the kernel module would have it.
struct Blueprint {
    major: u32,
    minor: u32,
    policy: NodePolicy,
}

impl<'a> Nodes<'a> {
    pub fn new(
        kernel: &'a Kernel,
        driver: &'a Driver,
        options: &'a Options,
        access: &Access,
    ) -> Self {
        Self {
            kernel,
            dev_root: &driver.dev_root,
            machine: &options.machine,
            policy: NodePolicy::read(&options.machine),
            may_change: access.may_change,
        }
    }

    pub fn control(&self) -> Result<DeviceNode, String> {
        self.provide(CONTROL, self.main_blueprint(255))
    }

    pub fn gpu(&self, minor: u32) -> Result<DeviceNode, String> {
        self.provide(&format!("/dev/nvidia{minor}"), self.main_blueprint(minor))
    }

    pub fn modeset(&self) -> Result<DeviceNode, String> {
        let blueprint = self.main_blueprint(254).filter(|_| self.kernel.has_modeset);
        self.provide(MODESET, blueprint)
    }

    pub fn uvm(&self) -> [Result<DeviceNode, String>; 2] {
        [0, 1].map(|minor| {
            let blueprint = Blueprint::of_root(self.kernel.uvm_major, minor, 0o666);
            self.provide(UVM[minor as usize], blueprint)
        })
    }

    pub fn capability(&self, Capability { minor, mode }: Capability) -> Result<DeviceNode, String> {
        let blueprint = Blueprint::of_root(self.kernel.caps_major, minor, mode);
        self.provide(&format!("{CAPABILITY_PREFIX}{minor}"), blueprint)
    }

    /// A node that udev or the kernel makes.
    pub fn existing(&self, path: &str) -> Option<DeviceNode> {
        self.provide(path, None).ok()
    }

    pub fn on_host(&self, path: impl AsRef<Path>) -> PathBuf {
        under(self.dev_root, path.as_ref())
    }

    /// systemd finds a device's name through this link. Without it, a `daemon-reload` can take the
    /// device from running containers.
    pub fn link_by_number(&self, node: &DeviceNode) -> io::Result<()> {
        let folder = self.machine.join("dev/char");
        let link = folder.join(format!("{}:{}", node.major, node.minor));
        if !self.may_change || self.kernel.version.is_none() || link.exists() {
            return Ok(());
        }
        let source = Path::new(node.source());
        let beside = source.strip_prefix(self.machine.join("dev"));
        fs::create_dir_all(folder)?;
        let _ = fs::remove_file(&link);
        symlink(
            beside.map_or(source.into(), |it| Path::new("..").join(it)),
            link,
        )
    }

    fn main_blueprint(&self, minor: u32) -> Option<Blueprint> {
        self.kernel.version.is_some().then_some(Blueprint {
            major: NVIDIA_MAJOR,
            minor,
            policy: self.policy,
        })
    }

    /// Makes the node if it is missing, or is left over from a module that had another number.
    fn provide(&self, path: &str, blueprint: Option<Blueprint>) -> Result<DeviceNode, String> {
        let source = self.on_host(path);
        let mut node = DeviceNode {
            path: path.into(),
            permissions: "rwm".into(),
            ..DeviceNode::default()
        };
        if source != Path::new(path) {
            node.host_path = source.display().to_string();
        }
        let missing = |cause| format!("{} is missing or wrong, and {cause}", source.display());
        if let Some(blueprint) = blueprint.filter(|it| !it.is_met_by(&source)) {
            if !blueprint.policy.may_modify {
                let cause = "the module's parameter NVreg_ModifyDeviceFiles=0 forbids making it";
                return Err(missing(cause.into()));
            }
            if !self.may_change {
                // A node with a type needs no source to be planned.
                node.node_type = "c".into();
                (node.major, node.minor) = (blueprint.major.into(), blueprint.minor.into());
                return Ok(node);
            }
            let made = blueprint.make(&source);
            made.map_err(|error| missing(format!("cannot be made: {error}")))?;
        }
        let found = fs::metadata(&source).ok().filter(is_character_device);
        let found = found.ok_or_else(|| missing("its kernel module is not loaded".into()))?;
        node.major = major(found.rdev()).cast_signed();
        node.minor = minor(found.rdev()).cast_signed();
        node.file_mode = Some(found.mode() & 0o777);
        node.gid = Some(found.gid()).filter(|&gid| gid != 0);
        Ok(node)
    }
}

fn is_character_device(found: &Metadata) -> bool {
    found.file_type().is_char_device()
}

impl Blueprint {
    fn of_root(major: Option<u32>, minor: u32, mode: u32) -> Option<Self> {
        let policy = NodePolicy {
            may_modify: true,
            uid: 0,
            gid: 0,
            mode,
        };
        Some(Self {
            major: major?,
            minor,
            policy,
        })
    }

    fn number(&self) -> u64 {
        makedev(self.major.into(), self.minor.into())
    }

    /// A link is somebody's choice, and stays.
    fn is_met_by(&self, path: &Path) -> bool {
        let found = fs::symlink_metadata(path);
        found.is_ok_and(|it| {
            it.is_symlink() || is_character_device(&it) && it.rdev() == self.number()
        })
    }

    /// By rename, so that a container never finds the node absent or with another mode.
    fn make(&self, path: &Path) -> io::Result<()> {
        let folder = path.parent().unwrap_or(path);
        fs::create_dir_all(folder)?;
        let node = tempfile::Builder::new().make_in(folder, |path| {
            Ok(mknod(path, SFlag::S_IFCHR, Mode::empty(), self.number())?)
        })?;
        chown(node.path(), Some(self.policy.uid), Some(self.policy.gid))?;
        fs::set_permissions(
            node.path(),
            Permissions::from_mode(self.policy.mode & 0o777),
        )?;
        Ok(node.persist(path)?)
    }
}

/// Loads `nvidia-uvm`, which CUDA needs and a container cannot load. Read-only access only finds
/// out whether there is a program to do so.
pub(super) fn load_uvm(driver: &Driver, options: &Options, access: &Access) -> Result<(), String> {
    let helper = driver.program("nvidia-modprobe").map(|it| it.on_host);
    let folders = std::env::split_paths(crate::STANDARD_PATH);
    let mut modprobe = folders.map(|it| options.on_machine(it.join("modprobe")));
    let ways = [
        (helper, &["-u", "-c", "0"][..]),
        (modprobe.find(|it| it.is_file()), &["nvidia-uvm"]),
    ];
    let mut cause = "the node has neither nvidia-modprobe nor modprobe".to_owned();
    for (program, arguments) in ways {
        let Some(program) = program else { continue };
        if !access.may_change {
            return Ok(());
        }
        let mut command = Command::new(&program);
        command.args(arguments);
        let outcome = match access.output(command) {
            Ok(output) if output.status.success() => return Ok(()),
            Ok(output) => complaint(&output),
            Err(error) => error.to_string(),
        };
        cause = format!("{} failed: {outcome}", program.display());
    }
    Err(cause)
}
