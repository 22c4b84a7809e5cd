//! The spec follows the driver, at the least cost.

mod other_specs;

use std::fs::{self, File};
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, SystemTime};

use cdi::{Access, Error, Plan};
use serde_json::{Value, json};

use crate::fixture::{asking, assert_mentions, create, push};
use crate::machine::bare::{BareDriver, BareGpu};
use crate::machine::{LIBRARIES, Machine, run};

const OURS: &str = "run/cdi/nvidia.yaml";
const BY_HAND: &str = "etc/cdi/nvidia.yaml";
const SOCKET: &str = "run/nvidia-persistenced/socket";

impl Machine {
    fn create(&self, request: &str) -> Result<Plan, Error> {
        create(&asking(request), &self.settings, &Access::full(&run))
    }

    /// The container's GPU and MIG nodes.
    #[track_caller]
    fn gpus(&self, request: &str) -> String {
        let nodes = crate::fixture::nodes(&self.create(request).unwrap());
        let names = nodes
            .split(' ')
            .map(|it| it.replace("nvidia-caps/nvidia-", "").replace("nvidia", ""));
        Vec::from_iter(names.filter(|it| it.ends_with(|last: char| last.is_ascii_digit())))
            .join(" ")
    }

    /// All that a container gets, as text.
    #[track_caller]
    fn given(&self, request: &str) -> String {
        serde_json::to_string(&self.create(request).unwrap().edits).unwrap()
    }

    #[track_caller]
    fn refusal(&self, request: &str) -> String {
        self.create(request).unwrap_err().to_string()
    }

    fn read(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.path(path)).ok()
    }

    /// Writes a spec that is true as of now, with an edit of its own. What comes next is newer.
    fn write_by_hand(&self, path: &str, change: impl FnOnce(&mut Value)) -> Option<String> {
        let mut spec = serde_json::to_value(self.discover().spec).unwrap();
        push(&mut spec["containerEdits"]["env"], json!("BY_HAND=1"));
        change(&mut spec);
        self.write(path, spec.to_string());
        let file = File::open(self.path(path)).unwrap();
        file.set_modified(SystemTime::now()).unwrap();
        thread::sleep(Duration::from_millis(20));
        self.read(path)
    }

    fn upgrade_libraries(&mut self) {
        self.driver.version = "580.82.07";
        self.remove(LIBRARIES);
        self.driver.write_libraries(&self.path(LIBRARIES));
    }
}

fn without_uvm(gpus: u32) -> Machine {
    let mut driver = BareDriver::new(gpus);
    driver.uvm_major = None;
    Machine::with(driver)
}

/// Loads `nvidia-uvm`, starts a daemon and adds a GPU, with a container after each.
fn grow(machine: &mut Machine) -> String {
    assert!(!machine.given("all").contains("nvidia-uvm"));
    machine.driver.uvm_major = Some(511);
    machine.load();
    assert_mentions(
        &machine.given("0"),
        &["/dev/nvidia-uvm\"", "/dev/nvidia-uvm-tools"],
    );
    machine.write(SOCKET, "");
    assert_mentions(&machine.given("0"), &[SOCKET]);
    machine.driver.gpus.push(BareGpu::new(1));
    machine.load();
    assert_eq!([machine.gpus("all"), machine.gpus("1")], ["0 1", "1"]);
    machine.remove(SOCKET);
    let given = machine.given("1");
    assert!(!given.contains(SOCKET));
    given
}

#[test]
fn a_fresh_spec_costs_no_program() {
    let mut machine = Machine::new(2);
    let plan = machine.create("1").unwrap();
    assert_mentions(&plan.warnings().join(""), &["wrote", OURS]);
    let written = machine.read(OURS);
    for shortcuts in [true, false] {
        machine.settings.shortcuts = shortcuts;
        // The kernel makes its files anew when it has dropped them from its cache, and GPUs go to sleep.
        machine.driver.write_procfs(&machine.path("proc"));
        machine.remove(&format!(
            "proc/driver/nvidia/capabilities/gpu{}",
            u8::from(shortcuts)
        ));
        assert_eq!(
            [machine.gpus("0"), machine.gpus("all"), machine.gpus("none")],
            ["0", "0 1", ""]
        );
    }
    assert_eq!((machine.smi_runs().len(), machine.read(OURS)), (1, written));
}

#[test]
fn what_appears_later_reaches_later_containers() {
    let mut machine = without_uvm(1);
    grow(&mut machine);
    assert_mentions(&machine.read(OURS).unwrap(), &["nvidia-uvm", "nvidia1"]);

    // The old libraries stay, so no path of the spec is gone.
    machine.driver.version = "580.82.07";
    machine.driver.write_libraries(&machine.path(LIBRARIES));
    assert!(!machine.given("0").contains("580.82.07"));
    machine.load();
    let given = machine.given("0");
    assert!(given.contains("libcuda.so.580.82.07") && !given.contains("550.163"));

    (machine.driver.gpus[0].minor, machine.driver.gpus[1].minor) = (1, 0);
    machine.load();
    assert_eq!(machine.gpus(&machine.driver.gpus[0].uuid()), "1");
}

#[test]
fn no_container_starts_on_libraries_that_the_module_refuses() {
    let mut machine = Machine::new(1);
    assert_eq!(machine.gpus("0"), "0");
    machine.driver.version = "580.82.07";
    machine.load();
    assert_mentions(&machine.refusal("0"), &["550.163.01", "580.82.07"]);
}

#[test]
fn a_crash_loop_costs_one_run_until_the_driver_changes() {
    let mut machine = Machine::new(1);
    for _ in 0..3 {
        assert_mentions(
            &machine.refusal("1"),
            &["unknown CDI device", "gpu=1", "(0, GPU-"],
        );
        assert_mentions(&machine.refusal("99"), &["gpu=99"]);
    }
    assert_eq!((machine.smi_runs().len(), machine.read(OURS)), (1, None));
    machine.driver.gpus.push(BareGpu::new(1));
    machine.load();
    assert_eq!(
        (machine.gpus("1"), machine.smi_runs().len()),
        ("1".into(), 2)
    );
}

#[test]
fn asking_for_an_unusable_gpu_names_the_cause() {
    let mut driver = BareDriver::new(3);
    (driver.gpus[0].lost, driver.gpus[2].excluded) = (true, true);
    let machine = Machine::with(driver);
    assert_eq!([machine.gpus("all"), machine.gpus("1")], ["1", "1"]);
    let [lost, _, excluded] = [0, 1, 2].map(|it| machine.driver.gpus[it].uuid());
    for name in ["0", &lost, &lost.to_uppercase()] {
        assert_mentions(
            &machine.refusal(name),
            &[name, "0000:1a:00.0", "GPU is lost"],
        );
    }
    assert_mentions(&machine.refusal(&excluded), &["excludes"]);
}

#[test]
fn mig_is_followed_from_no_slices_on() {
    for by_hand in [None, Some(BY_HAND), Some(OURS)] {
        let mut driver = BareDriver::new(1);
        driver.gpus[0].slices = Some(Vec::new());
        let mut machine = Machine::with(driver);
        by_hand.map(|path| machine.write_by_hand(path, |_| {}));
        assert_mentions(
            &machine.given("all"),
            &["/dev/nvidia0", "/dev/nvidiactl", "libnvidia-ml"],
        );
        assert_mentions(&machine.refusal("0"), &["MIG mode", "no slices"]);
        for (instance, nodes) in [(1, "cap12 cap13 0"), (2, "cap21 cap22 0")] {
            machine.driver.gpus[0].slices = Some(vec![(0, instance)]);
            machine.load();
            assert_eq!(
                [machine.gpus("all"), machine.gpus("0:0")],
                [nodes; 2],
                "{by_hand:?}"
            );
        }
        let destroyed = machine.driver.gpus[0].slice_uuid(1);
        assert_mentions(&machine.refusal(&destroyed), &["unknown CDI device"]);
    }
}

#[test]
fn slices_count_while_their_gpu_is_idle_and_procfs_hides_them() {
    let mut driver = BareDriver::new(1);
    driver.gpus[0].slices = Some(vec![(0, 1)]);
    let machine = Machine::with(driver);
    machine.remove("proc/driver/nvidia/capabilities/gpu0");
    let minors = "config 1\ngpu0/gi1/access 12\ngpu0/gi1/ci0/access 13\ngpu0/gi10/access 93\n";
    machine.write("proc/driver/nvidia-caps/mig-minors", minors);
    let written = machine.write_by_hand(OURS, |_| {});
    assert_eq!(machine.gpus("0:0"), "cap12 cap13 0");
    assert_eq!((machine.read(OURS), machine.smi_runs().len()), (written, 3));
}

#[test]
fn containers_that_start_together_share_one_run() {
    let (machine, barrier) = (Machine::new(2), Barrier::new(8));
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                barrier.wait();
                assert_eq!(machine.gpus("1"), "1");
            });
        }
    });
    assert_eq!(machine.smi_runs().len(), 1);
    assert_eq!(fs::read_dir(machine.path("run/cdi")).unwrap().count(), 1);
}

#[test]
fn a_cancelled_create_leaves_the_lock_s_queue_and_is_not_remembered() {
    let machine = Machine::new(1);
    let cancelled = || {
        create(
            &asking("0"),
            &machine.settings,
            &Access::full(&run).until(&|| true),
        )
    };
    assert_eq!(cancelled(), Err(Error::Cancelled));
    let lock = File::open(machine.path("run/cdi-shim/discovery")).unwrap();
    lock.lock().unwrap();
    assert_eq!(cancelled(), Err(Error::Cancelled));
    lock.unlock().unwrap();
    assert_eq!(
        (machine.gpus("0"), machine.smi_runs().len()),
        ("0".into(), 1)
    );
}

#[test]
fn foreseeing_a_create_changes_nothing() {
    let machine = Machine::new(1);
    machine.remove("dev/nvidia0");
    let plan = cdi::foresee(&asking("0").into(), &machine.settings, &run).unwrap();
    assert_mentions(&crate::fixture::nodes(&plan), &["nvidia0"]);
    assert_mentions(&plan.warnings().join(""), &["a create would write", OURS]);
    assert!(
        ["run", "dev/char", "dev/nvidia0"]
            .iter()
            .all(|it| !machine.path(it).exists())
    );
}
