use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use cdi::{OciConfig, Plan};
use serde_json::{Value, json};

use crate::fixture::{Node, asking, assert_mentions, push, with_env};

fn destinations(config: &Value) -> String {
    let mounts = config["mounts"].as_array().unwrap().iter();
    Vec::from_iter(mounts.map(|mount| mount["destination"].as_str().unwrap())).join(" ")
}

fn rule(minor: u32, access: &str) -> Value {
    json!({"allow": true, "type": "c", "major": 1, "minor": minor, "access": access})
}

#[test]
fn every_kind_of_edit() {
    let node = Node::new();
    let source = node.path("libcuda.so");
    node.change_spec(|spec| {
        spec["containerEdits"] =
            json!({"env": ["A=common", "B=common"], "additionalGids": [0, 7, 44]});
        spec["devices"][0]["containerEdits"] = json!({
            "env": ["A=device"],
            "deviceNodes": [
                {"path": "/dev/a", "hostPath": "/dev/zero", "permissions": "rw", "gid": 9},
                {"path": "/dev/declared", "type": "b", "major": 8, "permissions": "none"},
                {"path": "/dev/pipe", "type": "p", "fileMode": 0o600},
            ],
            "mounts": [
                {"hostPath": source, "containerPath": "/a/b", "options": ["bind"]},
                {"hostPath": "tmpfs", "containerPath": "/a", "type": "tmpfs"},
            ],
            "hooks": [
                {"hookName": "poststop", "path": "/bin/a", "env": ["X=y"], "timeout": 5},
                {"hookName": "prestart", "path": "/bin/b", "args": ["b", "c"]},
            ],
            "netDevices": [{"hostInterfaceName": "eth7", "name": "net0"}],
            "intelRdt": {"closID": "gold", "schemata": ["L3:0=f"]},
        });
    });
    let config = json!({
        "process": {
            "env": ["A=1", "NVIDIA_VISIBLE_DEVICES=0", "A=2"],
            "user": {"uid": 1000, "gid": 0, "additionalGids": [44]},
        },
        "mounts": [{"destination": "/a/b/c"}, {"destination": "/a/", "source": "old"}],
        "hooks": {"prestart": [{"path": "/usr/bin/nvidia-container-runtime-hook"}, {"path": "/own"}]},
        "linux": {"intelRdt": {"memBwSchema": "old"}},
    });
    let path = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
    let expected = json!({
        "process": {
            "env": ["A=device", "NVIDIA_VISIBLE_DEVICES=0", "B=common"],
            "user": {"uid": 1000, "gid": 0, "additionalGids": [44, 7]},
        },
        "mounts": [
            {"destination": "/a", "source": "tmpfs", "type": "tmpfs"},
            {"destination": "/a/b", "source": source, "options": ["bind"]},
            {"destination": "/a/b/c"},
        ],
        "hooks": {
            "prestart": [{"path": "/own"}, {"path": "/bin/b", "args": ["b", "c"], "env": [path]}],
            "poststop": [{"path": "/bin/a", "env": ["X=y"], "timeout": 5}],
        },
        "linux": {
            "devices": [
                {"path": "/dev/a", "type": "c", "major": 1, "minor": 5, "fileMode": 0o666, "uid": 1000, "gid": 9},
                {"path": "/dev/declared", "type": "b", "major": 8, "minor": 0, "uid": 1000},
                {"path": "/dev/pipe", "type": "p", "major": 0, "minor": 0, "fileMode": 0o600, "uid": 1000},
            ],
            "resources": {"devices": [rule(5, "rw")]},
            "netDevices": {"eth7": {"name": "net0"}},
            "intelRdt": {"closID": "gold", "schemata": ["L3:0=f"]},
        },
    });
    assert_eq!(node.edited(&config), expected);
}

#[test]
fn what_the_bundle_has_already_is_merged() {
    let node = Node::new();
    let mut config = asking("0");
    config["hooks"]["createContainer"] = json!([{"path": "/bin/hook", "args": ["hook"]}]);
    config["linux"] = json!({
        "devices": [
            {"path": "/dev/nvidia0", "type": "c", "major": 1, "minor": 5},
            {"path": "/dev/nvidiactl", "type": "c", "major": 1, "minor": 99},
        ],
        "resources": {"devices": [{"allow": false}, rule(5, "rw"), rule(99, "rw")]},
    });
    let edited = node.edited(&config);
    let rules = json!([{"allow": false}, rule(5, "rwm"), rule(3, "rwm")]);
    assert_eq!(edited["linux"]["resources"]["devices"], rules);
    assert_eq!(edited["linux"]["devices"].as_array().unwrap().len(), 2);
    let hooks = edited["hooks"]["createContainer"].as_array().unwrap();
    assert!(hooks.len() == 1 && hooks[0]["env"].is_array(), "{hooks:?}");
}

#[test]
fn sources_are_checked_against_the_host() {
    let node = Node::new();
    let with_node = |fields: Value| {
        node.change_spec(|spec| {
            let entry = &mut spec["devices"][0]["containerEdits"]["deviceNodes"][0];
            entry
                .as_object_mut()
                .unwrap()
                .extend(fields.as_object().unwrap().clone());
        });
        node.plan(&asking("0")).map_err(|error| error.to_string())
    };
    let plan = with_node(json!({"major": 510, "minor": 4})).unwrap();
    assert_eq!(
        (plan.edits.devices[1].major(), plan.edits.devices[1].minor()),
        (1, 5)
    );
    assert_mentions(&plan.warnings()[0], &["510:4", "1:5"]);
    let plan = with_node(json!({"type": "c", "major": 195, "minor": 2})).unwrap();
    assert_eq!(
        (plan.edits.devices[1].major(), plan.edits.devices[1].minor()),
        (195, 2)
    );
    assert_mentions(&plan.warnings()[0], &["195:2", "1:5"]);
    assert_mentions(
        &with_node(json!({"type": "b"})).unwrap_err(),
        &["type c, not b"],
    );
    assert_mentions(
        &with_node(json!({"hostPath": "/"})).unwrap_err(),
        &["not a device node"],
    );
    let gone = with_node(json!({"hostPath": "/dev/gone", "major": 195})).unwrap_err();
    assert_mentions(
        &gone,
        &[
            "nvidia.yaml",
            "device \"0\"",
            "/dev/gone",
            "cdi-shim generate",
        ],
    );
    let plan = with_node(json!({"path": "/dev/dri/card1", "hostPath": "/dev/gone"})).unwrap();
    assert_mentions(&plan.left_out[0].why, &["graphics", "/dev/gone"]);
}

#[test]
fn no_mount_is_made_on_a_shared_volume() {
    let node = Node::new();
    let source = node.path("libcuda.so");
    node.change_spec(|spec| {
        for path in ["/shared/in/side", "/shared/private/a", "/var/run/a/socket"] {
            let mount = json!({"hostPath": source, "containerPath": path, "options": ["bind"]});
            push(&mut spec["containerEdits"]["mounts"], mount);
        }
    });
    let volume =
        |path, option| json!({"destination": path, "source": "/", "options": ["rbind", option]});
    let mut config = asking("0");
    config["mounts"] = json!([
        volume("/shared", "rshared"),
        volume("/run", "rprivate"),
        volume("/shared/private", "rprivate"),
    ]);
    assert_eq!(node.plan(&config).unwrap().edits.mounts.len(), 4);
    config["linux"]["rootfsPropagation"] = "rshared".into();
    let edited = node.edited(&config);
    assert_eq!(
        destinations(&edited),
        "/usr/lib/libcuda.so /shared /run /var/run/a/socket /shared/private /shared/private/a"
    );
    assert_eq!(
        edited["mounts"][0]["options"],
        json!(["ro", "bind", "rprivate"])
    );
    assert_mentions(
        &node.plan(&config).unwrap().left_out[0].to_string(),
        &["/shared/in/side", "bidirectional"],
    );
}

#[test]
fn an_exec_keeps_only_its_own_overrides() {
    let node = Node::new();
    node.change_spec(|spec| {
        spec["containerEdits"]["env"] = json!(["A=spec", "B=spec", "C=spec", "D=spec"]);
        spec["containerEdits"]["additionalGids"] = json!([44]);
    });
    let config = with_env(&["NVIDIA_VISIBLE_DEVICES=0", "A=image", "B=image"]);
    let mut exec = json!({"env": ["A=image", "B=image", "B=exec", "C=exec"]});
    node.plan(&config).unwrap().process_edits().apply(&mut exec);
    let env = ["A=spec", "B=image", "B=exec", "C=exec", "D=spec"];
    assert_eq!(exec, json!({"env": env, "user": {"additionalGids": [44]}}));
}

#[test]
fn saving_keeps_numbers_order_and_mode() {
    let node = Node::new();
    let text =
        r#"{"z":[18446744073709551615,"1.5\""],"a":[9007199254740993,-9223372036854775808]}"#;
    let path = node.path("bundle/config.json");
    node.write("bundle/config.json", text);
    fs::set_permissions(&path, Permissions::from_mode(0o640)).unwrap();
    OciConfig::load(&path).unwrap().save(&path).unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), text);
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(fs::read_dir(node.path("bundle")).unwrap().count(), 1);
}

#[test]
fn a_recorded_plan_reads_back() {
    let node = Node::new();
    let bundle = node.path("");
    assert_eq!(Plan::recorded(&bundle), Ok(None));
    let plan = node.plan(&asking("0,GPU-abc1")).unwrap();
    plan.record(&bundle).unwrap();
    assert_eq!(Plan::recorded(&bundle), Ok(Some(plan)));
    node.write("cdi-plan.json", r#"{"version": 3, "plan": 7}"#);
    assert_mentions(
        &Plan::recorded(&bundle).unwrap_err().to_string(),
        &["version 3"],
    );
}
