//! A node that serves every side, and the pods and tasks that the sides run on it.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_cri::v1::security_profile::ProfileType;
use k8s_cri::v1::{CdiDevice, SecurityProfile};
use testnode::{
    Allocation, Container, Driver, Handler, Image, Node, Pod, PodBuilder, Shim, Task, eventually,
    settings,
};

use crate::options::Options;
use crate::rows::{Setup, Side};

const SETTINGS: &str = "/etc/cdi-shim/config.toml";
const OTHER_BUILD: &str = "/opt/other-build/containerd-shim-cdi-v2";
const CONTAINER: &str = "main";
/// Ends what a container has to say about its GPUs.
pub const END_MARK: &str = "end\n";

pub struct Rig {
    pub node: Node,
    setup: Setup,
    pub driver: Driver,
    image: Image,
    rest: Duration,
}

/// A side's place on a [`Rig`]: one of the pods that the kubelet has allocated a GPU to.
#[derive(Clone, Copy)]
pub struct Slot<'a> {
    pub rig: &'a Rig,
    side: Side,
    number: u32,
}

fn pod_uid(number: u32) -> String {
    format!("00000000-0000-4000-8000-{number:012}")
}

/// The allocations of so many pods, which take the GPUs in turn.
pub fn allocations(driver: Driver, pods: u32) -> Vec<Allocation> {
    let allocation =
        |pod| Allocation::new(&pod_uid(pod), CONTAINER, &driver.uuid(pod % driver.gpus()));
    (0..pods).map(allocation).collect()
}

impl Rig {
    pub fn start(setup: Setup, pods: u32, options: &Options) -> Result<Self> {
        let (driver, image) = match setup {
            Setup::Generated => (Driver::Generated, Image::many_libraries()),
            _ => (Driver::Mokka, Image::debian()),
        };
        let other_build =
            Handler::new("other-build", Shim::Ours).setting("runtime_path", OTHER_BUILD);
        let mut builder = Node::builder()
            .driver(driver)
            .cri_setting("enable_cdi", true);
        if settings::toolkit().is_some() {
            builder = builder.toolkit();
        }
        if setup == Setup::Crun {
            builder = builder.runc(settings::crun());
        }
        if options.other_build.is_some() {
            builder = builder.handler(other_build);
        }
        let node = builder.prepare();
        if let Some(build) = &options.other_build {
            node.install(build, OTHER_BUILD);
        }
        node.allocate(&allocations(driver, pods));
        node.start_containerd();
        let rig = Self {
            node,
            setup,
            driver,
            image,
            rest: Duration::from_millis(options.rest),
        };
        if setup != Setup::NoGpu {
            rig.check_the_guard(pods)?;
        }
        Ok(rig)
    }

    /// Shows that the timings include the guard: it refuses a pod that has no allocation.
    fn check_the_guard(&self, unallocated: u32) -> Result<()> {
        let slot = self.take_turn(Side::Ours).numbered(unallocated);
        let (pod, task) = (slot.pod().run()?, slot.gpu_task());
        let errors = [slot.container(&pod)?.start().err(), task.create().err()];
        for error in errors {
            let error = error.context("the guard is off: a pod got a GPU with no allocation")?;
            ensure!(
                error.message().contains("guard.mode"),
                "cdi-shim starts no container: {error}"
            );
        }
        task.remove();
        Ok(pod.remove()?)
    }

    /// Gives the node to one side. cdi-shim's settings are the node's, so sides cannot overlap.
    pub fn take_turn(&self, side: Side) -> Slot<'_> {
        eventually("the last turn's shims are gone", || {
            self.node.shims().is_empty()
        });
        match side {
            Side::NoShortcuts => self.node.write(SETTINGS, "shortcuts = false\n"),
            _ if self.node.exists(SETTINGS) => self.node.remove(SETTINGS),
            _ => {}
        }
        Slot {
            rig: self,
            side,
            number: 0,
        }
    }

    pub fn rest(&self) {
        sleep(self.rest);
    }
}

impl<'a> Slot<'a> {
    pub fn numbered(self, number: u32) -> Self {
        Self { number, ..self }
    }

    fn gpu(&self) -> Option<u32> {
        let gets_one = self.rig.setup != Setup::NoGpu && self.side != Side::Stock;
        gets_one.then(|| self.number % self.rig.driver.gpus())
    }

    /// Reports the container's GPUs and then sleeps. With a GPU, the first byte is `nvidia-smi`'s, so
    /// it cannot come before the device, the mounts and the linker cache are in place.
    fn script(&self) -> String {
        let report = match self.gpu() {
            Some(_) => "nvidia-smi -L",
            None => "[ -e /dev/nvidiactl ] || echo no GPU",
        };
        format!("exec 2>&1; {report}; printf '{END_MARK}'; exec sleep infinity")
    }

    /// Fails unless a container's output shows the GPU that it asked for, and no other.
    pub fn check(&self, output: &str) -> Result<()> {
        let report = self
            .gpu()
            .map_or("no GPU\n".into(), |gpu| self.rig.driver.listing(&[gpu]));
        let expected = report + END_MARK;
        ensure!(
            output == expected,
            "a container printed {output:?} in place of {expected:?}"
        );
        Ok(())
    }

    fn seccomp(&self) -> Option<SecurityProfile> {
        let profile = SecurityProfile {
            profile_type: ProfileType::RuntimeDefault.into(),
            ..Default::default()
        };
        (self.rig.setup == Setup::Seccomp).then_some(profile)
    }

    pub fn pod(&self) -> PodBuilder<'a> {
        let handler = match self.side {
            Side::Ours | Side::NoShortcuts => "nvidia",
            Side::OtherBuild => "other-build",
            Side::Toolkit => "toolkit",
            Side::ContainerdCdi | Side::Stock => "runc",
        };
        let pod = self
            .rig
            .node
            .pod()
            .handler(handler)
            .uid(&pod_uid(self.number));
        pod.security(|security| security.seccomp = self.seccomp())
    }

    /// Creates the pod's container, which no shim hears of until it starts.
    pub fn container(&self, pod: &Pod<'a>) -> Result<Container<'a>> {
        let container = pod.container(&self.rig.image, &["sh", "-c", &self.script()]);
        let container = container
            .name(CONTAINER)
            .security(|security| security.seccomp = self.seccomp());
        let container = match self.gpu().map(|gpu| self.rig.driver.uuid(gpu)) {
            None => container,
            Some(uuid) if self.side == Side::ContainerdCdi => container.config(|config| {
                config.cdi_devices.push(CdiDevice {
                    name: format!("nvidia.com/gpu={uuid}"),
                });
            }),
            Some(uuid) => container.env(&format!("NVIDIA_VISIBLE_DEVICES={uuid}")),
        };
        Ok(container.create()?)
    }

    /// A task that runs the same script as a pod's container.
    pub fn gpu_task(&self) -> Task<'a> {
        self.task(&["sh", "-c", &self.script()])
    }

    /// Defines a task and does not create it. It is marked as a pod's, so that the guard applies.
    pub fn task(&self, command: &[&str]) -> Task<'a> {
        let node = &self.rig.node;
        // The guard knows a kubelet's pod by this folder, which adds nothing to the timed config.
        let folder = format!("/var/lib/kubelet/pods/{}", pod_uid(self.number));
        node.write(format!("{folder}/etc-hosts"), "");
        let mut task = node.task(&self.rig.image, command);
        for (key, value) in pod_annotations(self.number) {
            task = task.annotation(&key, &value);
        }
        if let Some(gpu) = self.gpu() {
            task = task.env(&format!(
                "NVIDIA_VISIBLE_DEVICES={}",
                self.rig.driver.uuid(gpu)
            ));
        }
        if self.side == Side::Toolkit {
            task = task.options(|options| {
                options.binary_name = "/usr/bin/nvidia-container-runtime".into()
            });
        }
        let mut task = task.define();
        task.request.runtime_path = match self.side {
            Side::Ours | Side::NoShortcuts => Shim::Ours.path(),
            Side::OtherBuild => OTHER_BUILD,
            Side::Toolkit | Side::ContainerdCdi | Side::Stock => Shim::Stock.path(),
        }
        .into();
        task
    }
}

/// What CRI tells a shim about the container of an allocated pod.
fn pod_annotations(number: u32) -> [(String, String); 4] {
    [
        ("container-type", "container".into()),
        ("container-name", CONTAINER.into()),
        ("sandbox-namespace", "default".into()),
        ("sandbox-uid", pod_uid(number)),
    ]
    .map(|(key, value)| (format!("io.kubernetes.cri.{key}"), value))
}
