//! Specs that are not there yet, or not whole yet.

use std::io::Write;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{fs, thread};

use testnode::Driver;

use super::*;

/// Creates a task while `meanwhile` runs, from the moment that the shim first looks at the specs.
fn while_the_shim_waits(node: &Node, request: &str, meanwhile: impl FnOnce() + Send) -> String {
    let script = format!("ls /dev/nvidiactl /usr/bin/nvidia-imex.real >/dev/null && {GPUS}");
    let task = node.script(&script).env(&asking(request)).define();
    // Reading a file for the first time moves its access time, even under `relatime`.
    node.write("/run/cdi/sentinel.yaml", "kind: example.com/other");
    node.sh("touch -d @0 /run/cdi/sentinel.yaml");
    let unread = || {
        fs::metadata("/run/cdi/sentinel.yaml")
            .unwrap()
            .accessed()
            .unwrap()
            == UNIX_EPOCH
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            node.inside(|| {
                eventually("the shim reads the specs", || !unread());
                meanwhile();
            })
        });
        task.create().unwrap();
    });
    task.start().unwrap();
    printed(task.finish())
}

#[test]
fn a_spec_that_arrives_just_after_boot_is_waited_for() {
    let node = mokka();
    let spec = node.read(Driver::SPEC_PATH);
    node.remove(Driver::SPEC_PATH);
    let arrive = || fs::write(Driver::SPEC_PATH, &spec).unwrap();
    assert_eq!(while_the_shim_waits(&node, &uuid(2), arrive), "2");
    node.remove(Driver::SPEC_PATH);
    let never = node.script(GPUS).env(&asking("all")).run();
    assert_fails(never, &["no usable spec of kind", "/var/run/cdi"]);
    node.assert_clean();
}

/// Mokka's spec, cut before the line that holds `word`. The first part is a valid spec.
fn cut_before(node: &Node, word: &str) -> (String, String) {
    node.write_yaml(Driver::SPEC_PATH, &Driver::Mokka.spec());
    let mut head = node.read(Driver::SPEC_PATH);
    let line = head[..=head.find(word).unwrap()].rfind('\n').unwrap() + 1;
    let tail = head.split_off(line);
    (head, tail)
}

const CUTS: [&str; 3] = ["\ncontainerEdits:", "mounts:", "driver/usr/local/bin/lsmod"];

fn append(text: &str) -> fs::File {
    let mut file = fs::File::options()
        .append(true)
        .open(Driver::SPEC_PATH)
        .unwrap();
    file.write_all(text.as_bytes()).unwrap();
    file
}

#[test]
fn a_writer_that_keeps_the_file_open_is_waited_for_wherever_it_pauses() {
    let node = mokka();
    let last_gpu = format!("name: {}", uuid(0));
    let cuts = CUTS.into_iter().map(|cut| (cut, "1", "1"));
    for (cut, request, gpus) in cuts.chain([(&*last_gpu, "all", "0 1 2 3")]) {
        let (head, tail) = cut_before(&node, cut);
        node.write(Driver::SPEC_PATH, "");
        let mut file = node.inside(|| append(&head));
        let seen = while_the_shim_waits(&node, request, move || {
            thread::sleep(Duration::from_millis(300));
            file.write_all(tail.as_bytes()).unwrap();
        });
        assert_eq!(seen, gpus, "{cut}");
    }
    node.assert_clean();
}

#[test]
fn a_writer_that_opens_the_file_again_is_waited_for_while_the_driver_is_missing() {
    let node = mokka();
    let cut = CUTS[0];
    let (head, tail) = cut_before(&node, cut);
    node.write(Driver::SPEC_PATH, head);
    let seen = while_the_shim_waits(&node, "1", || {
        thread::sleep(Duration::from_millis(300));
        append(&tail);
    });
    assert_eq!(seen, "1");
    node.assert_clean();
}

#[test]
fn a_spec_that_stays_unfinished_is_an_error() {
    let node = mokka();
    let run = || node.script(GPUS).env(&asking("1")).run();
    node.write(Driver::SPEC_PATH, cut_before(&node, CUTS[0]).0);
    let long_ago = SystemTime::now() - Duration::from_secs(3600);
    node.inside(|| append("").set_modified(long_ago).unwrap());
    assert_fails(run(), &["cdi/nvidia.yaml", "/dev/nvidiactl"]);

    node.write(Driver::SPEC_PATH, cut_before(&node, CUTS[2]).0);
    let _still_open = node.inside(|| append(""));
    assert_fails(run(), &["cdi/nvidia.yaml", "still being written"]);
    node.assert_clean();
}
