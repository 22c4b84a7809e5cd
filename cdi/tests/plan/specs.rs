use cdi::Specs;
use cdi::spec::Spec;
use nix::sys::stat::Mode;
use serde_json::json;

use crate::fixture::{Node, SPEC, asking, assert_mentions};

const CLEAN: &str = r#"cdiVersion: "0.7.0"
kind: vendor.com/thing
devices:
  - name: "0"
    containerEdits:
      deviceNodes:
        - path: /dev/thing
          fileMode: 438
      additionalGids: [44]
      env: [A=b]
"#;

#[test]
fn other_spellings_read_the_same() {
    let clean = Spec::parse(CLEAN).unwrap();
    let node = &clean.devices[0].container_edits.device_nodes[0];
    assert_eq!((&*node.path, node.file_mode), ("/dev/thing", Some(0o666)));
    let json = serde_json::to_string_pretty(&clean).unwrap();
    for text in [
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('"', ""),
        CLEAN.replace("438", "0666"),
        CLEAN.replace("438", "0o666 # a comment"),
        CLEAN.replace("additionalGids", "additionalGIDs"),
        CLEAN.replace("kind", "KIND"),
        CLEAN.replace("- path: /dev/thing", "- <<: &base {path: /dev/thing}"),
        format!("---\n{CLEAN}containerEdits:\nannotations: null\n---\nignored: true\n"),
        json.replace('/', "\\/").replace("  ", "\t"),
        json.replace("\"0\"", "0"),
        json.replace("fileMode", "filemode"),
    ] {
        assert_eq!(Spec::parse(&text).as_ref(), Ok(&clean), "{text}");
    }
}

#[test]
fn a_fault_is_named_with_its_line() {
    let edit = |edit: &str| CLEAN.replace("env: [A=b]", edit);
    for (text, cause, line) in [
        (CLEAN.replace("fileMode", "mode"), "unknown field `mode`", 8),
        (CLEAN.replace("438", "\"438\""), "", 8),
        (CLEAN.replace("438", "-1"), "", 8),
        (CLEAN.replace("438", "[438"), "", 8),
        (
            CLEAN.replace("fileMode: 438", "PATH: /dev/other"),
            "duplicate",
            7,
        ),
        (
            CLEAN.replace("fileMode: 438", "type: x"),
            "not b, c, u or p",
            8,
        ),
        (CLEAN.replace("fileMode: 438", "permissions: rx"), "rwm", 8),
        (CLEAN.replace("fileMode: 438", "minor: -1"), "negative", 8),
        (CLEAN.replace("\"0\"", "a b"), "\"a b\"", 4),
        (CLEAN.replace("vendor.com/", ""), "vendor.com/class", 2),
        (
            CLEAN.replace("0.7.0", "0.9.0"),
            "\"0.9.0\" is not one of",
            1,
        ),
        (
            CLEAN.replace("0.7.0", "0.6.0"),
            "additionalGids needs 0.7.0",
            1,
        ),
        (edit("env: [=b]"), "NAME=value", 10),
        (edit("mounts: [null]"), "", 10),
        (edit("mounts: [{hostPath: /a}]"), "containerPath", 10),
        (
            edit("hooks: [{hookName: prestop, path: /a}]"),
            "\"prestop\"",
            10,
        ),
        (edit("intelRdt: {closID: a/b}"), "closID", 10),
        (edit("intelRdt: {enableCMT: true}"), "enableCMT", 10),
        (edit("netDevices: [{name: a}]"), "hostInterfaceName", 10),
        (format!("{CLEAN}  - name: b\n"), "no containerEdits", 11),
        (
            format!("{CLEAN}  - {{name: 0, containerEdits: {{env: [A=]}}}}\n"),
            "twice",
            11,
        ),
        ("{\n\"kind\": \"a/b\",,\n}".into(), "", 2),
    ] {
        let error = Spec::parse(&text).unwrap_err();
        assert_mentions(&error, &[cause, &format!("line {line}")]);
    }
    assert_mentions(&Spec::parse("# nothing yet\n").unwrap_err(), &["empty"]);
}

#[test]
fn bombs_are_refused() {
    let options = Vec::from_iter((0..2000).map(|_| "ro")).join(",");
    let mount = format!("&m {{hostPath: /a, containerPath: /a, options: [{options}]}}");
    let mounts = format!("mounts: [{mount}{}]", ", *m".repeat(20_000));
    for text in [CLEAN.replace("env: [A=b]", &mounts), "[".repeat(100_000)] {
        assert!(Spec::parse(&text).is_err());
    }
}

#[test]
fn the_later_folder_wins_device_by_device() {
    let mut node = Node::new();
    let mut other = node.spec();
    other["devices"] = json!([node.device("0", &[2]), node.device("spare", &[1])]);
    node.write("etc/other.json", other.to_string());
    assert_eq!(node.nodes(&asking("0,spare")), "nvidia0 nvidia1 nvidiactl");
    node.settings.spec_dirs.reverse();
    assert_eq!(node.nodes(&asking("0")), "nvidia2 nvidiactl");
}

#[test]
fn a_conflict_counts_only_at_the_winning_priority() {
    let node = Node::new();
    let mut other = node.spec();
    other["devices"][0] = node.device("0", &[2]);
    node.write("etc/a.yaml", node.spec().to_string());
    node.write("etc/b.yaml", other.to_string());
    assert_eq!(node.nodes(&asking("0")), "nvidia0 nvidiactl");
    node.remove(SPEC);
    assert_mentions(
        &node.error(&asking("0")),
        &["a.yaml", "b.yaml", "remove one"],
    );
    assert_eq!(
        node.nodes(&asking("1")),
        "nvidia1 nvidiactl",
        "they agree on this one"
    );
}

#[test]
fn odd_files_hide_no_others() {
    let node = Node::new();
    node.write("run/empty.yaml", "");
    node.write("run/binary.json", [0xff, 0, 0xfe]);
    node.write("run/ignored.yml", "{");
    node.write("run/folder.yaml/ignored.yaml", "{");
    node.link("run/dangling.yaml", "nowhere");
    node.link("run/endless.yaml", "/dev/zero");
    nix::unistd::mkfifo(&node.path("run/fifo.yaml"), Mode::S_IRWXU).unwrap();
    assert_eq!(node.nodes(&asking("0")), "nvidia0 nvidiactl");
    let specs = Specs::load(&node.settings.spec_dirs);
    let broken = specs.files().iter().filter(|file| file.spec.is_err());
    let names = Vec::from_iter(broken.map(|file| file.path.file_stem().unwrap()));
    assert_eq!(names, ["binary", "dangling", "empty", "endless", "fifo"]);
}

#[test]
fn a_broken_file_that_uncovers_an_older_one_is_reported() {
    let node = Node::new();
    node.write("etc/old.yaml", node.spec().to_string());
    node.write(SPEC, "kind: nvidia.com/gpu\ndevice: []\n");
    let plan = node.plan(&asking("0")).unwrap();
    assert_mentions(&plan.warnings()[0], &["run/nvidia.yaml", "line 2"]);
}

#[test]
fn skipping_other_kinds_changes_no_result() {
    let mut node = Node::new();
    let text = node.spec().to_string();
    let utf16 = format!("\u{feff}{text}");
    let utf16 = Vec::from_iter(utf16.encode_utf16().flat_map(u16::to_le_bytes));
    node.write(
        "run/plugin.json",
        text.replace("nvidia.com", "plugin.nvidia.com"),
    );
    for content in [
        format!("\u{feff}{text}").into_bytes(),
        text.replace("nvidia.com/gpu", "nvidia.com\\/\\u0067pu")
            .into_bytes(),
        utf16,
    ] {
        node.write(SPEC, content);
        for shortcuts in [true, false] {
            node.settings.shortcuts = shortcuts;
            assert_eq!(node.nodes(&asking("1")), "nvidia1 nvidiactl");
        }
    }
}

#[test]
fn a_spec_may_have_thousands_of_devices() {
    let node = Node::new();
    let mut text = String::from("cdiVersion: 0.5.0\nkind: nvidia.com/gpu\ndevices:\n");
    for index in 0..4096 {
        let node = format!("{{path: /dev/nvidia{index}, type: c, major: 195, minor: {index}}}");
        text += &format!("- name: {index}\n  containerEdits:\n    deviceNodes: [{node}]\n");
    }
    text += "containerEdits: {deviceNodes: [{path: /dev/nvidiactl, hostPath: /dev/null}]}\n";
    node.write(SPEC, text);
    let linux = &node.edited(&asking("all"))["linux"];
    assert_eq!(linux["devices"][4096]["minor"], 4095);
    assert_eq!(linux["resources"]["devices"][4096]["minor"], 4095);
}

#[test]
fn json_has_the_limit_on_values_that_yaml_has() {
    let with_devices = |count: usize| {
        let device = |name| format!(r#"{{"name":"{name}","containerEdits":{{"env":["A=b"]}}}}"#);
        let devices = Vec::from_iter((0..count).map(|name| device(format!("d{name}")))).join(",");
        Spec::parse(&format!(
            r#"{{"cdiVersion":"0.3.0","kind":"a/b","devices":[{devices}]}}"#
        ))
    };
    assert_eq!(with_devices(50_000).unwrap().devices.len(), 50_000);
    assert_mentions(
        &with_devices(150_000).map(drop).unwrap_err(),
        &["1000000", "split"],
    );
}

#[test]
fn a_spec_that_has_just_changed_is_waited_for_until_the_create_is_cancelled() {
    let node = Node::new();
    let config = asking("1").into();
    let await_writers = || cdi::Planner::new(&config, &node.settings)?.await_writers(&|| true);
    assert_eq!(await_writers(), Ok(()));
    // This writer has the file open, however long the machine takes to get to the next line.
    let writer = std::fs::File::options()
        .append(true)
        .open(node.path(SPEC))
        .unwrap();
    writer.set_modified(std::time::SystemTime::now()).unwrap();
    assert_eq!(await_writers(), Err(cdi::Error::Cancelled));

    node.remove(SPEC);
    let mut planner = cdi::Planner::new(&config, &node.settings).unwrap();
    assert_eq!(
        planner.await_missing_spec(&|| true),
        Err(cdi::Error::Cancelled)
    );
}
