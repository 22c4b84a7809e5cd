//! Every call at once, from clients that give up, while containerd restarts and shims are killed.
//!
//! A seed fixes what is asked and how long each client waits. The machine decides the rest, so a
//! failure may need a few runs of its seed to come back.

mod checks;
mod client;
mod pods;
mod tasks;

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use fastrand::Rng;
use k8s_cri::v1::NamespaceMode;
use testnode::{Node, Result, eventually, settings};

use checks::Base;
use client::Client;
use pods::SteadyPod;
use tasks::Group;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    RestartContainerd,
    KillShims,
    KillShimsWhileContainerdIsDown,
    KillSandboxThenShims,
}

/// Each turn through these is shuffled.
const FAULTS: [Fault; 6] = [
    Fault::None,
    Fault::RestartContainerd,
    Fault::RestartContainerd,
    Fault::KillShims,
    Fault::KillShimsWhileContainerdIsDown,
    Fault::KillSandboxThenShims,
];
/// The fault comes after one of this many calls, which is fewer than any round makes.
const EARLY_CALLS: u32 = 50;

impl Fault {
    fn stops_containerd(self) -> bool {
        matches!(
            self,
            Self::RestartContainerd | Self::KillShimsWhileContainerdIsDown
        )
    }

    fn spares_shims(self) -> bool {
        matches!(self, Self::None | Self::RestartContainerd)
    }

    fn cause(self, node: &Node, pod: &SteadyPod, shims: [u32; 2], delay: Duration) {
        if self.stops_containerd() {
            node.kill_containerd();
        }
        if self == Self::KillSandboxThenShims {
            node.sh(&format!("kill -9 $(cat {}/init.pid)", node.bundle(&pod.id)));
        }
        std::thread::sleep(delay);
        if !self.spares_shims() {
            // A pod that shares its PID namespace has ended with its sandbox, perhaps its shim too.
            node.run(&["sh", "-c", &format!("kill -9 {} {}", shims[0], shims[1])]);
        }
        if self.stops_containerd() {
            node.start_containerd();
        }
    }
}

#[test]
fn whatever_happens_states_agree_pods_stop_and_nothing_is_held() -> Result {
    let seed = settings::number("CDI_SHIM_CHAOS_SEED").unwrap_or_else(|| fastrand::u32(..));
    let rounds = settings::number("CDI_SHIM_CHAOS_ROUNDS").map_or(FAULTS.len(), |it| it as usize);
    println!("to repeat this run, set CDI_SHIM_CHAOS_SEED={seed}");
    let mut random = Rng::with_seed(seed.into());

    let node = Node::start();
    // It lives through every round, so that a slow leak adds up.
    let resident = SteadyPod::run(node.pod().host_network())?;
    let base = Base::of(&node, &resident.id, &resident.steady.id, || {
        resident.probe()
    });
    let mut faults = FAULTS;
    for number in 0..rounds {
        if number % faults.len() == 0 {
            random.shuffle(&mut faults);
        }
        let (fault, began) = (faults[number % faults.len()], Instant::now());
        println!("round {number}: {fault:?}");
        round(&node, &resident, fault, &mut random.fork())?;
        base.assert_regained(|| resident.probe());
        checks::assert_nothing_else_is_left(&node, &resident, base.shim);
        println!("  {:.1?}, {:?}", began.elapsed(), node.usage(base.shim));
    }
    resident.remove()?;
    checks::assert_nothing_else_is_left(&node, &resident, base.shim);
    Ok(())
}

fn round(node: &Node, resident: &SteadyPod, fault: Fault, random: &mut Rng) -> Result {
    let pid = [NamespaceMode::Container, NamespaceMode::Pod][random.usize(..2)];
    let pod = SteadyPod::run(node.pod().namespaces(|it| it.pid = pid.into()))?;
    let group = Group::start(node, random)?;
    let bases = [
        Base::of(node, &pod.id, &pod.steady.id, || pod.probe()),
        Base::of(node, &group.anchor.id, &group.anchor.id, || group.probe()),
    ];
    let containers = [
        pod.add_containers(3, random)?,
        resident.add_containers(1, random)?,
    ];
    let strays = pods::define_strays(node);

    let (calls, began) = (AtomicU32::new(0), Instant::now());
    pod.probe();
    let usual = began.elapsed();
    std::thread::scope(|scope| {
        let mut client = || Client::new(node, random.fork(), usual, &calls);
        // CRI forgets its execs at a restart, and then nobody ends one that has no end.
        let endless = !fault.stops_containerd();
        for target in [&pod, resident] {
            let (client, id) = (client(), &target.steady.id);
            scope.spawn(move || pods::probe_often(client, id, endless));
        }
        for containers in &containers {
            let client = client();
            scope.spawn(move || pods::drive_containers(client, containers));
        }
        let (first, second) = (client(), client());
        scope.spawn(|| pods::drive_strays(first, &strays));
        scope.spawn(|| group.drive(second));

        let moment = random.u32(..EARLY_CALLS);
        eventually("the clients are busy", || {
            calls.load(Ordering::Relaxed) >= moment
        });
        let shims = bases.each_ref().map(|base| base.shim);
        fault.cause(node, &pod, shims, Duration::from_millis(random.u64(..700)));
    });

    checks::assert_states_agree(node);
    pods::remove_all_but(node, &[&pod, resident]);
    group.remove_members();
    if fault.spares_shims() {
        bases[0].assert_regained(|| pod.probe());
        bases[1].assert_regained(|| group.probe());
    }
    checks::insist("the pod stops", || pod.stop());
    checks::assert_no_process_of(node, &[&pod.id, &pod.steady.id]);
    checks::insist("the pod is removed", || pod.remove());
    tasks::end(node, &group.anchor.id);
    checks::assert_nothing_else_is_left(node, resident, checks::shim_of(node, &resident.id));
    pod.clean_up();
    group.forget();
    Ok(())
}
