//! What must hold once the clients have gone. Work that they gave up may still be under way, so each
//! check is repeated until it holds.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use containerd_client::services::v1::ListContainersRequest;
use containerd_client::types::v1::Status;
use k8s_cri::v1::{ContainerState, PodSandboxState};
use testnode::{NAMESPACE, Node, Result, Usage, call, deadline};

use super::pods::{self, SteadyPod};
use super::tasks;

/// The heap's high-water mark, and the pages of stack that a call touches for the first time.
const MEMORY_SLACK_KB: u64 = 1024;

/// Repeats `attempt` until it succeeds, as a kubelet does.
#[track_caller]
pub fn insist(what: &str, mut attempt: impl FnMut() -> Result) {
    let began = Instant::now();
    while let Err(error) = attempt() {
        let cause = error.message();
        assert!(began.elapsed() < deadline(), "not so that {what}: {cause}");
        std::thread::sleep(Duration::from_millis(20) + began.elapsed() / 8);
    }
}

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Result {
    match holds {
        true => Ok(()),
        false => Err(tonic::Status::unknown(otherwise())),
    }
}

pub fn shim_of(node: &Node, id: &str) -> u32 {
    let init = tasks::state(node, id).unwrap().unwrap().pid;
    let mut processes = node.processes().into_iter();
    processes.find(|it| it.pid == init).unwrap().parent
}

/// What an idle shim holds, with one container that takes execs.
pub struct Base<'a> {
    node: &'a Node,
    pub shim: u32,
    bundles: [String; 2],
    usage: Usage,
    files: String,
    processes: usize,
}

impl<'a> Base<'a> {
    pub fn of(node: &'a Node, first: &str, steady: &str, probe: impl Fn()) -> Self {
        probe();
        let (shim, bundles) = (
            shim_of(node, first),
            [first, steady].map(|id| node.bundle(id)),
        );
        insist("the shim is idle", || is_idle(node.usage(shim)));
        Self {
            node,
            shim,
            usage: node.usage(shim),
            files: files_in(node, &bundles),
            processes: descendants(node, shim).len(),
            bundles,
        }
    }

    /// Nothing tells a shim that CRI has given up on adding an exec, so that goes at the next one.
    #[track_caller]
    pub fn assert_regained(&self, probe: impl Fn()) {
        let Self { node, shim, .. } = *self;
        insist("the shim is back at its base", || {
            probe();
            let processes = descendants(node, shim);
            require(processes.len() == self.processes, || {
                format!("{processes:#?}")
            })?;
            let files = files_in(node, &self.bundles);
            require(files == self.files, || {
                format!("{}became\n{files}", self.files)
            })?;
            require(
                node.usage(shim).descriptors <= self.usage.descriptors,
                || {
                    let open = node.sh(&format!("ls -l /proc/{shim}/fd/ || true"));
                    format!(
                        "it had {} descriptors, and has\n{open}",
                        self.usage.descriptors
                    )
                },
            )
        });
        insist("the shim is back at its size", || {
            let (base, now) = (self.usage, node.usage(shim));
            is_idle(now)?;
            let is_small = now.anonymous_kb <= base.anonymous_kb + MEMORY_SLACK_KB;
            require(is_small, || format!("{base:?} became {now:?}"))
        });
    }
}

fn is_idle(usage: Usage) -> Result {
    require(usage.threads <= Usage::IDLE_THREADS, || {
        format!("{usage:?}")
    })
}

fn files_in(node: &Node, [first, second]: &[String; 2]) -> String {
    node.sh(&format!(
        "find {first} {second} -maxdepth 1 -type f -printf '%f %s\\n' | sort"
    ))
}

/// With the processes of its containers, since an orphan there becomes a child of their init.
fn descendants(node: &Node, shim: u32) -> Vec<testnode::HostProcess> {
    let all = node.processes();
    let parents: BTreeMap<_, _> = all.iter().map(|it| (it.pid, it.parent)).collect();
    let ancestors = |pid| std::iter::successors(Some(pid), |pid| parents.get(pid).copied());
    let is_below = |process: &testnode::HostProcess| ancestors(process.parent).any(|it| it == shim);
    all.into_iter().filter(is_below).collect()
}

/// The cgroups of each live process, which are named for its container.
fn cgroups(node: &Node) -> BTreeMap<u32, String> {
    let processes = node.processes();
    let read = |pid| {
        Some((
            pid,
            std::fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?,
        ))
    };
    node.inside(|| processes.iter().filter_map(|it| read(it.pid)).collect())
}

fn processes_of(cgroups: &BTreeMap<u32, String>, id: &str) -> Vec<u32> {
    let names = [format!("-{id}.scope\n"), format!("/{id}\n")];
    let is_inside = |text: &str| names.iter().any(|name| text.contains(name));
    let inside = cgroups.iter().filter(|(_, text)| is_inside(text));
    inside.map(|(&pid, _)| pid).collect()
}

#[track_caller]
pub fn assert_no_process_of(node: &Node, ids: &[&str]) {
    let cgroups = cgroups(node);
    for id in ids {
        assert_eq!(processes_of(&cgroups, id), [0u32; 0], "processes of {id}");
    }
}

fn all_ids(node: &Node) -> Result<Vec<String>> {
    let request = node.request(ListContainersRequest::default());
    let listed = call(node.client().containers().list(request))?.containers;
    Ok(listed.into_iter().map(|it| it.id).collect())
}

/// Whether CRI counts each of its sandboxes and containers as running, unless it cannot tell.
fn running_for_cri(node: &Node) -> Result<BTreeMap<String, Option<bool>>> {
    let pods = pods::list_pods(node)?.into_iter();
    let pods = pods.map(|it| {
        (
            it.id.clone(),
            Some(it.state() == PodSandboxState::SandboxReady),
        )
    });
    let containers = pods::list_containers(node)?.into_iter().map(|it| {
        let running = match it.state() {
            ContainerState::ContainerUnknown => None,
            state => Some(state == ContainerState::ContainerRunning),
        };
        (it.id, running)
    });
    Ok(pods.chain(containers).collect())
}

fn is_cris(id: &str) -> bool {
    id.len() == 64
}

/// With any shim, CRI forgets a task if it is cancelled just as containerd has made it. It never
/// starts that task, and cannot remove its container until someone has deleted it.
pub fn end_tasks_that_cri_has_lost(node: &Node) -> Result {
    let running = running_for_cri(node)?;
    for id in all_ids(node)?.into_iter().filter(|id| is_cris(id)) {
        let is_unwanted = running.get(&id) != Some(&Some(true));
        match tasks::state(node, &id) {
            Ok(Some(task)) if is_unwanted && task.status() == Status::Created => {
                tasks::try_to_end(node, &id)?
            }
            _ => {}
        }
    }
    Ok(())
}

#[track_caller]
pub fn assert_states_agree(node: &Node) {
    insist("CRI, the task API and the processes agree", || {
        end_tasks_that_cri_has_lost(node)?;
        let (running, cgroups) = (running_for_cri(node)?, cgroups(node));
        for id in all_ids(node)? {
            let (task, pids) = (tasks::state(node, &id), processes_of(&cgroups, &id));
            let for_cri = running
                .get(&id)
                .copied()
                .unwrap_or(is_cris(&id).then_some(false));
            let live = task
                .iter()
                .flatten()
                .find(|it| it.status() != Status::Stopped);
            let is_real = live.map_or(pids.is_empty(), |task| pids.contains(&task.pid));
            require(
                is_real && for_cri.is_none_or(|it| it == live.is_some()),
                || {
                    format!(
                        "{id} has processes {pids:?}, running for CRI {for_cri:?}, and {task:?}"
                    )
                },
            )?;
        }
        Ok(())
    });
}

/// containerd 1 never removes a bundle for which it was killed before it had run any shim.
fn bundles_of_no_shim(node: &Node) -> Vec<String> {
    let mut ids = node.list(node.bundle(""));
    ids.retain(|id| node.version().0 == 1 && !node.exists(format!("{}/address", node.bundle(id))));
    ids
}

/// Nothing but the pod `kept`, whose shim is `shim`.
#[track_caller]
pub fn assert_nothing_else_is_left(node: &Node, kept: &SteadyPod, shim: u32) {
    insist("nothing else is left", || {
        let pids = descendants(node, shim)
            .into_iter()
            .map(|it| it.pid)
            .chain([shim]);
        let mut spared: Vec<_> = pids.map(|pid| format!("process {pid}:")).collect();
        spared.extend([kept.id.clone(), kept.steady.id.clone()]);
        let address = format!("{}/address", node.bundle(&kept.id));
        if node.exists(&address) {
            spared.extend(node.read(address).rsplit('/').next().map(String::from));
        }
        spared.extend(
            bundles_of_no_shim(node)
                .iter()
                .map(|id| format!("{NAMESPACE}/{id}")),
        );
        let mut leaks = node.leaks();
        leaks.retain(|leak| !spared.iter().any(|name| leak.contains(name)));
        require(leaks.is_empty(), || format!("{leaks:#?}"))
    });
}
