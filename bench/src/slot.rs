//! The pods and tasks that a side runs on a node.

use std::fs;

use anyhow::{Context, Result, ensure};
use k8s_cri::v1::security_profile::ProfileType;
use k8s_cri::v1::{CdiDevice, SecurityProfile};
use testnode::{ContainerBuilder, Output, Pod, PodBuilder, Shim, Task};

use crate::rig::{CONTAINER, OTHER_BUILD, Rig, pod_uid};
use crate::setup::Setup;
use crate::side::Side;

const TOOLKIT_RUNTIME: &str = "/usr/bin/nvidia-container-runtime";
/// Ends what a container has to say about its GPUs.
pub const END_MARK: &str = "end\n";

/// A side's place on a [`Rig`]: one container of a pod that the kubelet has allocated a GPU to.
#[derive(Clone, Copy)]
pub struct Slot<'a> {
    pub rig: &'a Rig,
    setup: Setup,
    side: Side,
    pod: u32,
    /// Only the first has the GPU.
    container: u32,
}

/// Shows that the timings include the guard: it refuses a pod that has no allocation.
pub fn check_the_guard(rig: &Rig) -> Result<()> {
    let slot = Slot::take_turn(rig, Setup::Mokka, Side::Ours).in_pod(rig.pods);
    let (pod, task) = (slot.pod()?.run()?, slot.gpu_task());
    let errors = [slot.container(&pod).start().err(), task.create().err()];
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

impl<'a> Slot<'a> {
    pub fn take_turn(rig: &'a Rig, setup: Setup, side: Side) -> Self {
        rig.hand_to(side);
        Self {
            rig,
            setup,
            side,
            pod: 0,
            container: 0,
        }
    }

    pub fn in_pod(self, pod: u32) -> Self {
        Self { pod, ..self }
    }

    /// The slots of the pod's other containers.
    pub fn sidecars(self) -> impl Iterator<Item = Self> {
        (1..=self.setup.sidecars()).map(move |container| Self { container, ..self })
    }

    fn gpu(&self) -> Option<u32> {
        let gets_one = self.setup != Setup::NoGpu && self.side != Side::Stock;
        (gets_one && self.container == 0).then(|| self.pod % self.rig.driver.gpus())
    }

    fn uuid(&self) -> Option<String> {
        self.gpu().map(|gpu| self.rig.driver.uuid(gpu))
    }

    fn request(&self) -> Option<String> {
        Some(format!("NVIDIA_VISIBLE_DEVICES={}", self.uuid()?))
    }

    /// Reports the container's GPUs. With a GPU, the first byte is `nvidia-smi`'s, so it cannot come
    /// before the device, the mounts and the linker cache are in place.
    fn report(&self) -> String {
        let report = match self.gpu() {
            Some(_) => "nvidia-smi -L",
            None => "[ -e /dev/nvidiactl ] || echo no GPU",
        };
        format!("exec 2>&1; {report}; printf '{END_MARK}'")
    }

    fn script(&self) -> String {
        self.report() + "; exec sleep infinity"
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

    fn kubelet_folder(&self) -> String {
        format!("/var/lib/kubelet/pods/{}", pod_uid(self.pod))
    }

    /// The source and the target of each volume.
    fn volumes(&self) -> impl Iterator<Item = (String, String)> {
        let folder = self.kubelet_folder() + "/volumes/kubernetes.io~empty-dir";
        (0..self.setup.volumes())
            .map(move |number| (format!("{folder}/{number}"), format!("/data/{number}")))
    }

    /// A pod for which the kubelet has done its part.
    pub fn pod(&self) -> Result<PodBuilder<'a>> {
        let node = &self.rig.node;
        node.import(&self.setup.image());
        node.inside(|| {
            self.volumes()
                .try_for_each(|(source, _)| fs::create_dir_all(source))
        })?;
        let pod = node.pod().handler(self.side.handler());
        let pod = match self.setup {
            Setup::Cni => pod,
            _ => pod.host_network(),
        };
        Ok(pod.uid(&pod_uid(self.pod)).admit())
    }

    /// A container for which the kubelet has done its part.
    pub fn container(&self, pod: &Pod<'a>) -> ContainerBuilder<'a> {
        let mut container = pod.container(&self.setup.image(), &["sh", "-c", &self.script()]);
        if self.container == 0 {
            container = container.name(CONTAINER);
        }
        container = container.security(|security| {
            security.readonly_rootfs = self.setup == Setup::Hardened;
            if self.setup.has_seccomp() {
                security.seccomp = Some(SecurityProfile {
                    profile_type: ProfileType::RuntimeDefault.into(),
                    ..Default::default()
                });
            }
        });
        for (source, target) in self.volumes() {
            container = container.mount(&source, &target, false);
        }
        if self.side.is_containerd_cdi() {
            let device = self.uuid().map(|uuid| CdiDevice {
                name: format!("nvidia.com/gpu={uuid}"),
            });
            container = container.config(|config| config.cdi_devices.extend(device));
        } else if let Some(request) = self.request() {
            container = container.env(&request);
        }
        container.admit()
    }

    fn shim_path(&self) -> &'static str {
        match self.side {
            Side::Ours | Side::NoShortcuts => Shim::Ours.path(),
            Side::OtherBuild => OTHER_BUILD,
            _ => Shim::Stock.path(),
        }
    }

    /// Runs a container that reports its GPUs and exits.
    pub fn ctr_run(&self) -> Output {
        let mut flags = match self.side {
            Side::Toolkit => {
                let stock = Shim::Stock.runtime_type();
                vec!["--runtime", stock, "--runc-binary", TOOLKIT_RUNTIME]
            }
            _ => vec!["--runtime", self.shim_path()],
        };
        let request = self.request();
        flags.extend(request.iter().flat_map(|request| ["--env", request]));
        let command = ["sh", "-c", &self.report()];
        self.rig.node.ctr_run(&flags, &self.setup.image(), &command)
    }

    /// A task that runs the same script as a pod's container.
    pub fn gpu_task(&self) -> Task<'a> {
        self.task(&["sh", "-c", &self.script()])
    }

    /// Defines a task and does not create it. It is marked as a pod's, so that the guard applies.
    pub fn task(&self, command: &[&str]) -> Task<'a> {
        let node = &self.rig.node;
        // The guard knows a kubelet's pod by this folder, which adds nothing to the timed config.
        node.write(self.kubelet_folder() + "/etc-hosts", "");
        let mut task = node.task(&self.setup.image(), command);
        for (key, value) in pod_annotations(self.pod) {
            task = task.annotation(&key, &value);
        }
        if let Some(request) = self.request() {
            task = task.env(&request);
        }
        if self.side == Side::Toolkit {
            task = task.binary(TOOLKIT_RUNTIME);
        }
        let mut task = task.define();
        task.request.runtime_path = self.shim_path().into();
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
