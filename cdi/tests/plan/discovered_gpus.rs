//! Discovery names each GPU and slice, and keeps going when one of them or `nvidia-smi` fails.

use std::io;

use cdi::{Access, Discovered};

use crate::fixture::assert_mentions;
use crate::machine::bare::BareDriver;
use crate::machine::{Machine, hooks, node_names, nodes_of, run};

fn remarks(found: &Discovered) -> String {
    Vec::from_iter(found.remarks()).join("\n")
}

#[track_caller]
fn assert_devices(found: &Discovered, expected: &[(&str, &str)]) {
    let devices = found.spec.devices.iter();
    let devices = Vec::from_iter(devices.map(|it| (&*it.name, node_names(&it.container_edits))));
    assert_eq!(
        Vec::from_iter(devices.iter().map(|(name, nodes)| (*name, &**nodes))),
        expected
    );
}

#[test]
fn an_index_is_not_a_minor_number_and_one_query_is_enough() {
    let mut driver = BareDriver::new(2);
    (
        driver.gpus[0].minor,
        driver.gpus[1].minor,
        driver.gpus[1].asleep,
    ) = (1, 0, true);
    let machine = Machine::with(driver);
    let found = machine.discover();
    let [first, second] = [0, 1].map(|it| machine.driver.gpus[it].uuid());
    let expected = [
        ("0", "nvidia1"),
        ("1", "nvidia0"),
        (&first, "nvidia1"),
        (&second, "nvidia0"),
        ("all", "nvidia1 nvidia0"),
    ];
    assert_devices(&found, &expected);
    assert_eq!(
        node_names(&found.spec.container_edits),
        "nvidia-uvm nvidia-uvm-tools nvidiactl"
    );
    assert_eq!(machine.smi_runs().len(), 1);

    // A sandbox hides procfs, and an old nvidia-smi refuses the query.
    machine.before_smi("case $1 in --query*) exit 2; esac");
    assert_devices(&machine.discover(), &expected);
    machine.remove("proc");
    assert_eq!(machine.discover().spec, found.spec);
}

#[test]
fn a_gpu_gets_its_own_drm_nodes_and_their_links() {
    let machine = Machine::new(2);
    for (gpu, card) in machine.driver.gpus.iter().zip(["card2", "card1"]) {
        machine.write(
            &format!("sys/bus/pci/devices/{}/drm/{card}/dev", gpu.address()),
            "",
        );
        machine.node(&format!("dev/dri/{card}"));
        machine.link(
            &format!("dev/dri/by-path/pci-{}-card", gpu.address()),
            &format!("../{card}"),
        );
    }
    let spec = machine.discover().spec;
    assert_eq!(nodes_of(&spec, "1").unwrap(), "nvidia1 dri/card1");
    let link = "create-symlinks --link ../card2::/dev/dri/by-path/pci-0000:1a:00.0-card";
    assert_eq!(hooks(&spec.devices[0].container_edits), [link]);
}

#[test]
fn slices_stand_in_for_a_gpu_in_mig_mode() {
    let mut driver = BareDriver::new(3);
    driver.gpus[0].slices = Some(vec![(0, 5), (2, 1)]);
    driver.gpus[1].slices = Some(Vec::new());
    let machine = Machine::with(driver);
    let (found, gpus) = (machine.discover(), &machine.driver.gpus);
    assert_devices(
        &found,
        &[
            ("0:0", "nvidia0 cap48 cap49"),
            ("0:2", "nvidia0 cap12 cap13"),
            ("2", "nvidia2"),
            (&gpus[0].slice_uuid(5), "nvidia0 cap48 cap49"),
            (&gpus[0].slice_uuid(1), "nvidia0 cap12 cap13"),
            (&gpus[2].uuid(), "nvidia2"),
            ("all", "nvidia0 cap48 cap49 cap12 cap13 nvidia1 nvidia2"),
        ],
    );
    assert_mentions(
        &remarks(&found),
        &["GPU 1 is not offered: it is in MIG mode: it has no slices"],
    );
}

#[test]
fn lost_and_excluded_gpus_leave_the_others_working() {
    let mut driver = BareDriver::new(4);
    (driver.gpus[0].excluded, driver.gpus[2].lost) = (true, true);
    let machine = Machine::with(driver);
    let (found, gpus) = (machine.discover(), &machine.driver.gpus);
    assert_devices(
        &found,
        &[
            ("0", "nvidia1"),
            ("2", "nvidia3"),
            (&gpus[1].uuid(), "nvidia1"),
            (&gpus[3].uuid(), "nvidia3"),
            ("all", "nvidia1 nvidia3"),
        ],
    );
    assert_mentions(
        &remarks(&found),
        &[&gpus[0].uuid(), "excludes", "GPU 1 is not", "GPU is lost"],
    );
}

#[test]
fn without_an_answer_from_nvidia_smi_no_index_is_guessed() {
    let mut driver = BareDriver::new(3);
    driver.gpus[1].asleep = true;
    driver.gpus[2].slices = Some(vec![(0, 0)]);
    let machine = Machine::with(driver);
    let uuid = machine.driver.gpus[0].uuid();
    let expected = [
        (&*uuid, "nvidia0"),
        ("all", "nvidia0 nvidia1 nvidia2 cap273 cap274"),
    ];

    let hang = |_, _| Err(io::ErrorKind::TimedOut.into());
    let found = cdi::generate(&machine.settings, &Access::full(&hang)).unwrap();
    assert_devices(&found, &expected);
    assert_mentions(&remarks(&found), &["GPU 0 is not offered", "timed out"]);

    machine.before_smi("echo first words; seq 9000; echo Failed to initialize NVML >&2; exit 9");
    let found = machine.discover();
    assert_devices(&found, &expected);
    assert_mentions(
        &remarks(&found),
        &["first words", "Failed to initialize NVML"],
    );

    machine.remove("usr/bin/nvidia-smi");
    assert_devices(&machine.discover(), &expected);
    machine.remove("proc");
    assert_mentions(&machine.failure(), &["no usable GPU", "no nvidia-smi"]);
}

#[test]
fn nvidia_uvm_is_loaded_or_the_spec_says_why_not() {
    let mut driver = BareDriver::new(1);
    driver.uvm_major = None;
    let machine = Machine::with(driver);
    machine.script("sbin/modprobe", "echo Operation not permitted >&2; exit 1");
    let found = machine.discover();
    assert_eq!(node_names(&found.spec.container_edits), "nvidiactl");
    assert_mentions(
        &remarks(&found),
        &["CUDA cannot start", "Operation not permitted"],
    );

    let load = "echo 510 $1 >>proc/devices; ln -s /dev/null dev/$1; ln -s /dev/null dev/$1-tools";
    machine.script(
        "sbin/modprobe",
        &format!("cd {}; {load}", machine.path("").display()),
    );
    cdi::generate(&machine.settings, &Access::read_only(&run)).unwrap();
    assert!(!machine.path("dev/nvidia-uvm").exists());
    let found = machine.discover();
    assert_eq!(
        node_names(&found.spec.container_edits),
        "nvidia-uvm nvidia-uvm-tools nvidiactl"
    );
    assert_eq!(remarks(&found), "");
}

#[test]
fn a_missing_node_is_predicted_or_named_where_it_may_not_be_made() {
    let machine = Machine::new(2);
    machine.remove("dev/nvidia1");
    let found = cdi::generate(&machine.settings, &Access::read_only(&run)).unwrap();
    let node = &found.spec.devices[1].container_edits.device_nodes[0];
    assert_eq!(
        (&*node.path, node.major, node.minor),
        ("/dev/nvidia1", 195, 1)
    );

    machine.write("proc/driver/nvidia/params", "ModifyDeviceFiles: 0\n");
    let found = machine.discover();
    assert_eq!(nodes_of(&found.spec, "all").unwrap(), "nvidia0");
    assert_mentions(
        &remarks(&found),
        &["GPU 1 is not", "dev/nvidia1", "NVreg_ModifyDeviceFiles"],
    );
    machine.remove("dev/nvidiactl");
    assert_mentions(&machine.failure(), &["dev/nvidiactl is missing"]);
    assert!(!machine.path("dev/nvidia1").exists());
}
