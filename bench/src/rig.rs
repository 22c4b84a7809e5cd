//! A node that serves every side.

use std::thread::sleep;
use std::time::Duration;

use testnode::{Allocation, Driver, Handler, Node, Shim, eventually, settings};

use crate::method::Method;
use crate::setup::NodeKind;
use crate::side::Side;

const SETTINGS: &str = "/etc/cdi-shim/config.toml";
const CRUN: &str = "/usr/local/bin/crun";
pub const OTHER_BUILD: &str = "/opt/other-build/containerd-shim-cdi-v2";
/// The container of each pod that is allocated a GPU.
pub const CONTAINER: &str = "main";

pub struct Rig {
    pub node: Node,
    pub driver: Driver,
    /// The pods below this number have an allocation.
    pub pods: u32,
    rest: Duration,
}

pub fn pod_uid(number: u32) -> String {
    format!("00000000-0000-4000-8000-{number:012}")
}

/// The allocations of so many pods, which take the GPUs in turn.
pub fn allocations(driver: Driver, pods: u32) -> Vec<Allocation> {
    let allocation =
        |pod| Allocation::new(&pod_uid(pod), CONTAINER, &driver.uuid(pod % driver.gpus()));
    (0..pods).map(allocation).collect()
}

impl Rig {
    pub fn start(kind: NodeKind, pods: u32, method: &Method) -> Self {
        let driver = kind.driver();
        let crun = Handler::new(Side::ContainerdCdiOverCrun.handler(), Shim::Stock);
        let mut builder = Node::builder()
            .root_on_disk(&method.disk)
            .driver(driver)
            .handler(crun.option("BinaryName", CRUN))
            .cri_setting("enable_cdi", true);
        builder = match kind {
            NodeKind::Crun => builder.runc(settings::crun()),
            NodeKind::Cgroupfs => builder.systemd_cgroups(false),
            NodeKind::Mokka | NodeKind::Generated | NodeKind::Jit => builder,
        };
        if settings::toolkit().is_some() {
            builder = builder.toolkit();
        }
        if method.other_build.is_some() {
            let handler = Handler::new(Side::OtherBuild.handler(), Shim::Ours);
            builder = builder.handler(handler.setting("runtime_path", OTHER_BUILD));
        }
        let node = builder.prepare();
        if kind == NodeKind::Jit {
            // The toolkit's default mode asks the driver at each start.
            node.remove("/etc/nvidia-container-runtime/config.toml");
        }
        node.install(settings::crun(), CRUN);
        if let Some(build) = &method.other_build {
            node.install(build, OTHER_BUILD);
        }
        node.allocate(&allocations(driver, pods));
        node.start_containerd();
        Self {
            node,
            driver,
            pods,
            rest: Duration::from_millis(method.rest),
        }
    }

    /// Gives the node to one side. cdi-shim's settings are the node's, so sides cannot overlap.
    pub fn hand_to(&self, side: Side) {
        eventually("the last turn's shims are gone", || {
            self.node.shims().is_empty()
        });
        match side {
            Side::NoShortcuts => self.node.write(SETTINGS, "shortcuts = false\n"),
            _ if self.node.exists(SETTINGS) => self.node.remove(SETTINGS),
            _ => {}
        }
    }

    pub fn rest(&self) {
        sleep(self.rest);
    }
}
