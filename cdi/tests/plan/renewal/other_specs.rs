//! A spec that somebody else wrote stays in force while it works.

use cdi::Mode;

use super::*;

#[test]
fn another_s_spec_gets_the_same_and_is_neither_hidden_nor_replaced() {
    for (path, other) in [(BY_HAND, OURS), (OURS, BY_HAND)] {
        let mut machine = without_uvm(1);
        let written = machine.write_by_hand(path, |_| {});
        assert_mentions(&machine.refusal("99"), &["unknown CDI device", "gpu=99"]);
        assert_mentions(&grow(&mut machine), &["BY_HAND"]);
        assert_eq!((machine.read(path), machine.read(other)), (written, None));
    }
}

#[test]
fn what_was_left_out_by_hand_stays_out_of_all() {
    let machine = Machine::new(2);
    machine.write(SOCKET, "");
    machine.write_by_hand(BY_HAND, |spec| {
        let mut all = spec["devices"][0].clone();
        all["name"] = json!("all");
        spec["devices"] = json!([spec["devices"][2], all]);
        spec["containerEdits"]["mounts"]
            .as_array_mut()
            .unwrap()
            .pop();
    });
    assert_eq!(machine.gpus("all"), "0");
    assert!(!machine.given("all").contains(SOCKET));
    assert_eq!(machine.smi_runs().len(), 1);
    // Like Bottlerocket's, this spec has no indexes.
    assert_eq!(machine.gpus("0"), "0");
    assert_mentions(&machine.given("0"), &["BY_HAND"]);
    assert_eq!(machine.read(OURS), None);
}

#[test]
fn our_spec_makes_way_for_one_that_comes_later() {
    for path in [BY_HAND, "run/cdi/other.json", OURS] {
        let machine = Machine::new(1);
        assert_eq!(machine.gpus("0"), "0");
        let written = machine.write_by_hand(path, |_| {});
        machine.write(SOCKET, "");
        assert_mentions(&machine.given("0"), &["BY_HAND", SOCKET]);
        assert_eq!(machine.read(OURS), written.filter(|_| path == OURS));
    }
}

#[test]
fn a_spec_that_no_longer_works_is_superseded_but_not_by_a_request_that_fails() {
    for path in [BY_HAND, OURS] {
        let mut machine = Machine::new(2);
        let written = machine.write_by_hand(path, |_| {});
        machine.upgrade_libraries();
        assert_mentions(
            &machine.refusal("0"),
            &["550.163.01", "580.82.07", "reboot"],
        );
        let gone = machine.driver.gpus.pop().unwrap().uuid();
        machine.load();
        assert_mentions(&machine.refusal("99"), &["unknown CDI device"]);
        assert_eq!(machine.read(OURS), written.clone().filter(|_| path == OURS));
        assert_mentions(&machine.given("0"), &["libcuda.so.580.82.07"]);
        assert_mentions(&machine.read(OURS).unwrap(), &["580.82.07"]);
        assert_mentions(&machine.refusal(&gone), &["unknown CDI device"]);
        assert_eq!(machine.read(BY_HAND), written.filter(|_| path == BY_HAND));
    }
}

#[test]
fn a_kept_spec_never_gives_one_gpu_for_another() {
    let mut machine = Machine::new(2);
    machine.write_by_hand(BY_HAND, |_| {});
    (machine.driver.gpus[0].minor, machine.driver.gpus[1].minor) = (1, 0);
    machine.load();
    assert_eq!(
        [
            machine.gpus(&machine.driver.gpus[0].uuid()),
            machine.gpus("0")
        ],
        ["1", "1"]
    );
    assert_mentions(&machine.given("0"), &["BY_HAND"]);
    assert_eq!(machine.read(OURS), None);
}

#[test]
fn a_kept_spec_never_gives_another_gpu_s_drm_node() {
    let machine = Machine::new(2);
    let number_cards = |cards: [&str; 2]| {
        for (gpu, card) in machine.driver.gpus.iter().zip(cards) {
            machine.write(
                &format!("sys/bus/pci/devices/{}/drm/{card}/dev", gpu.address()),
                "",
            );
            machine.node(&format!("dev/dri/{card}"));
        }
    };
    number_cards(["card0", "card1"]);
    machine.write_by_hand(BY_HAND, |_| {});
    machine.remove("sys");
    number_cards(["card1", "card0"]);
    assert_eq!(machine.gpus("0"), "dri/card1 0");
}

#[test]
fn a_spec_that_was_cut_off_before_the_driver_gets_it() {
    let machine = Machine::new(1);
    machine.write_by_hand(OURS, |spec| spec["containerEdits"] = Value::Null);
    assert_mentions(
        &machine.given("0"),
        &["/dev/nvidiactl", "libcuda", "update-ldcache"],
    );
}

#[test]
fn cdi_mode_and_mokka_s_spec_are_left_alone() {
    let mut machine = Machine::new(2);
    machine.node("var/lib/nvml-mock/driver/dev/nvidia0");
    let node = json!({"path": "/dev/nvidia0", "hostPath": machine.path("var/lib/nvml-mock/driver/dev/nvidia0")});
    let written = machine.write_by_hand(OURS, |spec| {
        spec["devices"] = json!([{"name": "0", "containerEdits": {"deviceNodes": [node]}}]);
    });
    machine.upgrade_libraries();
    machine.load();
    assert_mentions(&machine.refusal("1"), &["unknown CDI device"]);
    assert_mentions(&machine.refusal("0"), &["no longer matches"]);
    assert_eq!((machine.smi_runs().len(), machine.read(OURS)), (1, written));

    machine.write_by_hand(OURS, |spec| spec["devices"] = json!([spec["devices"][0]]));
    machine.settings.mode = Mode::Cdi;
    assert_mentions(&machine.refusal("1"), &["unknown CDI device"]);
    assert_eq!(machine.gpus("runtime.nvidia.com/gpu=1"), "1");
}
