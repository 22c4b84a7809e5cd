//! What a kubelet asks for.

use std::ops::Deref;

use fastrand::Rng;
use k8s_cri::v1::*;
use testnode::{Container, Node, Pod, PodBuilder, Result, call};

use super::checks::insist;
use super::client::{Client, send};

/// Of a period of 100 ms. The first is ten millicores, and the last is no limit.
pub const CPU_QUOTAS: [i64; 4] = [1000, 5000, 50_000, -1];
pub const SCRIPTS: [&str; 4] = [
    "exit 3",
    "sleep 0.2",
    "exec sleep 1000",
    "sleep 1000 & sleep 1000",
];

/// A pod with a container that only the end of the pod stops.
pub struct SteadyPod<'a> {
    pod: Pod<'a>,
    pub steady: testnode::Container<'a>,
}

impl<'a> SteadyPod<'a> {
    pub fn run(pod: PodBuilder<'a>) -> Result<Self> {
        let pod = pod.run()?;
        let steady = pod.script("exec probe pause").start()?;
        Ok(Self { pod, steady })
    }

    pub fn probe(&self) {
        assert_eq!(self.steady.exec(&["echo", "up"]).unwrap().success(), "up\n");
    }

    /// `CreateContainer` does not involve the shim, so it comes before the faults.
    pub fn add_containers(&self, count: usize, random: &mut Rng) -> Result<Vec<Container<'a>>> {
        let add = |_| {
            let script = format!("seq {}; {}", random.u32(..3000), SCRIPTS[random.usize(..4)]);
            let (terminal, quota) = (random.u32(..4) == 0, [20_000, 0, 0][random.usize(..3)]);
            let container = self.script(&script).config(|config| {
                (config.tty, config.stdin) = (terminal, terminal);
                let linux = config.linux.get_or_insert_default();
                linux.resources.get_or_insert_default().cpu_quota = quota;
            });
            container.create()
        };
        (0..count).map(add).collect()
    }
}

impl<'a> Deref for SteadyPod<'a> {
    type Target = Pod<'a>;

    fn deref(&self) -> &Pod<'a> {
        &self.pod
    }
}

pub fn probe_often(mut client: Client, id: &str, endless: bool) {
    for _ in 0..10 {
        exec(&mut client, id, endless);
    }
}

fn exec(client: &mut Client, id: &str, endless: bool) {
    let (mut cri, container_id) = (client.node.cri().runtime(), id.to_owned());
    let finite = ["true", "seq 60000", "sleep 0.1; exit 1"];
    let shell = |script| ["sh", "-c", script].map(String::from).into();
    match client.random.u32(..6) {
        0 | 1 if endless => {
            let cmd = shell(client.pick(&["exec sleep 1006", "sleep 1006; true"]));
            send!(
                client.ask_briefly,
                cri.exec_sync,
                ExecSyncRequest { container_id, cmd }
            )
        }
        choice => {
            let cmd = match choice {
                2 => vec!["missing".into()],
                _ => shell(client.pick(&finite)),
            };
            send!(
                client.ask,
                cri.exec_sync,
                ExecSyncRequest { container_id, cmd }
            )
        }
    };
}

pub fn drive_containers(mut client: Client, containers: &[Container]) {
    let mut cri = client.node.cri().runtime();
    for container in containers {
        let container_id = container.id.clone();
        send!(
            client.ask,
            cri.start_container,
            StartContainerRequest { container_id }
        );
        for _ in 0..3 {
            let container_id = container.id.clone();
            match client.random.u32(..7) {
                0 | 1 => {
                    let linux = Some(LinuxContainerResources {
                        cpu_period: 100_000,
                        cpu_quota: client.pick(&CPU_QUOTAS),
                        ..Default::default()
                    });
                    send!(
                        client.ask,
                        cri.update_container_resources,
                        UpdateContainerResourcesRequest {
                            container_id,
                            linux
                        }
                    );
                }
                2 => send!(
                    client.ask,
                    cri.container_stats,
                    ContainerStatsRequest { container_id }
                ),
                3 => send!(
                    client.ask,
                    cri.stop_container,
                    StopContainerRequest { container_id }
                ),
                4 => send!(
                    client.ask,
                    cri.remove_container,
                    RemoveContainerRequest { container_id }
                ),
                _ => exec(&mut client, &container_id, false),
            }
        }
    }
}

/// Pods that are made and removed amid the faults. They are on the node's network, because a
/// containerd that is killed in `RunPodSandbox` loses the network namespace, whatever the shim.
pub fn define_strays(node: &Node) -> [PodSandboxConfig; 4] {
    std::array::from_fn(|_| {
        let mut copy = PodSandboxConfig::default();
        let pod = node.pod().host_network().without_kubelet().admit();
        drop(pod.config(|config| copy = config.clone()));
        copy
    })
}

pub fn drive_strays(mut client: Client, strays: &[PodSandboxConfig]) {
    let mut cri = client.node.cri().runtime();
    for stray in strays {
        let config = Some(stray.clone());
        send!(
            client.ask,
            cri.run_pod_sandbox,
            RunPodSandboxRequest { config }
        );
        let mut listed = list_pods(client.node).unwrap_or_default().into_iter();
        let found = listed.find(|pod| pod.metadata == stray.metadata);
        let pod_sandbox_id = found.unwrap_or_default().id;
        match client.random.u32(..3) {
            0 => send!(
                client.ask,
                cri.stop_pod_sandbox,
                StopPodSandboxRequest { pod_sandbox_id }
            ),
            1 => send!(
                client.ask,
                cri.remove_pod_sandbox,
                RemovePodSandboxRequest { pod_sandbox_id }
            ),
            _ => send!(
                client.ask,
                cri.pod_sandbox_stats,
                PodSandboxStatsRequest { pod_sandbox_id }
            ),
        };
    }
}

pub fn list_pods(node: &Node) -> Result<Vec<PodSandbox>> {
    let mut cri = node.cri().runtime();
    Ok(call(cri.list_pod_sandbox(ListPodSandboxRequest::default()))?.items)
}

pub fn list_containers(node: &Node) -> Result<Vec<k8s_cri::v1::Container>> {
    let mut cri = node.cri().runtime();
    Ok(call(cri.list_containers(ListContainersRequest::default()))?.containers)
}

/// As a kubelet does with what is listed and not wanted.
pub fn remove_all_but(node: &Node, kept: &[&SteadyPod]) {
    insist("CRI removes what it lists", || {
        let mut cri = node.cri().runtime();
        super::checks::end_tasks_that_cri_has_lost(node)?;
        for container_id in list_containers(node)?.into_iter().map(|it| it.id) {
            if kept.iter().all(|pod| pod.steady.id != container_id) {
                call(cri.stop_container(StopContainerRequest {
                    container_id: container_id.clone(),
                    timeout: 0,
                }))?;
                call(cri.remove_container(RemoveContainerRequest { container_id }))?;
            }
        }
        for pod_sandbox_id in list_pods(node)?.into_iter().map(|it| it.id) {
            if kept.iter().all(|pod| pod.id != pod_sandbox_id) {
                call(cri.remove_pod_sandbox(RemovePodSandboxRequest { pod_sandbox_id }))?;
            }
        }
        Ok(())
    });
}
