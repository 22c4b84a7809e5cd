use std::path::PathBuf;

use cdi::{GuardMode, Mode, Settings};
use serde_json::json;

use crate::fixture::{Node, asking, assert_mentions, with_env};

const TOOLKIT: &str = r#"
accept-nvidia-visible-devices-as-volume-mounts = true
accept-nvidia-visible-devices-envvar-when-unprivileged = false
swarm-resource = "A, B"
disable-require = false

[nvidia-container-cli]
root = "/run/nvidia/driver"
ldconfig = "@/sbin/ldconfig"

[nvidia-container-runtime]
mode = "cdi"
runtimes = ["no-such-runtime", "/", "sh"]

[nvidia-container-runtime.modes.cdi]
default-kind = "vendor.com/thing"
spec-dirs = ["/var/run/cdi", "/etc/cdi"]
annotation-prefixes = []
"#;

fn load(toolkit: &str, own: &str) -> Settings {
    let node = Node::new();
    node.write("toolkit.toml", toolkit);
    node.write("own.toml", own);
    Settings::load_from(&node.path("toolkit.toml"), &node.path("own.toml"))
}

#[test]
fn our_file_overrides_the_toolkit_s_key_by_key() {
    assert_eq!(load("", ""), Settings::default());
    let mut expected = Settings {
        accept_volume_mounts: true,
        accept_env_when_unprivileged: false,
        swarm_variables: vec!["A".into(), "B".into()],
        driver_root: Some("/run/nvidia/driver".into()),
        mode: Mode::Cdi,
        runtimes: ["no-such-runtime", "/", "sh"].map(String::from).into(),
        default_kind: "vendor.com/thing".into(),
        spec_dirs: vec!["/var/run/cdi".into(), "/etc/cdi".into()],
        annotation_prefixes: Vec::new(),
        ..Settings::default()
    };
    assert_eq!(load(TOOLKIT, ""), expected);
    assert!(expected.low_level_runtime().unwrap().ends_with("sh"));

    let own = "\u{feff}version = 1\r\nshortcuts = false\r\nspec-dirs = ['/specs']\r\nguard.mode = 'audit'";
    expected.shortcuts = false;
    expected.sandbox_shortcut = false;
    expected.spec_dirs = vec![PathBuf::from("/specs")];
    expected.guard.mode = GuardMode::Audit;
    assert_eq!(load(TOOLKIT, own), expected);
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (own, cause) in [
        ("shortcut = false", "unknown field `shortcut`"),
        ("shortcuts = \"no\"", "boolean"),
        ("guard = \"off\"", "[guard]"),
        ("guard.mode = \"never\"", "`audit`"),
        ("version = 2", "version 1"),
        ("default-kind = \"gpu\"", "vendor.com/class"),
        ("spec-dirs = [\"cdi\"]", "absolute"),
        ("disabled-hooks = [\"update-ldcahce\"]", "update-ldcache"),
        ("disabled-hooks = [\"chmod\", \"ALL\"]", "\"ALL\""),
        ("mode = cdi", "mode = cdi"),
    ] {
        let error = load("", &format!("# A comment.\n{own}"))
            .checked()
            .unwrap_err();
        assert_mentions(&error.to_string(), &["own.toml", "line 2", cause]);
    }
}

#[test]
fn a_broken_file_turns_every_shortcut_off_and_keeps_its_runtimes() {
    for (toolkit, own) in [
        ("", "shortcuts = false\nruntimes = ['runsc']\nmod = 'cdi'"),
        ("", "shortcut = false\nruntimes = ['runsc']"),
        ("", "sandbox-shortcut = 'no'\nruntimes = ['runsc']"),
        (
            "swarm-resource = 7\n[nvidia-container-runtime]\nruntimes = ['runsc']",
            "",
        ),
        (
            "[nvidia-container-runtime",
            "shortcuts = true\nruntimes = ['runsc']",
        ),
    ] {
        let settings = load(toolkit, own);
        assert!(settings.load_error.is_some(), "{toolkit}{own}");
        assert!(
            !settings.shortcuts && !settings.sandbox_shortcut,
            "{toolkit}{own}"
        );
        assert_eq!(settings.runtimes, ["runsc"], "{toolkit}{own}");
    }
    let settings = load("", "sandbox-shortcut = false");
    assert!(settings.shortcuts && !settings.sandbox_shortcut);
}

#[test]
fn a_broken_file_stops_only_containers_that_it_could_give_a_device() {
    let mut node = Node::new();
    node.write(
        "etc/other.json",
        node.spec().to_string().replace("nvidia.com", "vendor.com"),
    );
    node.settings.load_error = load("[nvidia-container-runtime", "").load_error;
    let annotated = |value| json!({"annotations": {"example.com/any": value}});
    for config in [
        with_env(&["A=b"]),
        asking("void"),
        annotated("app.kubernetes.io/name=web"),
    ] {
        let plan = node.plan(&config).unwrap();
        assert!(plan.is_empty());
        assert_mentions(&plan.warnings()[0], &["toolkit.toml", "line 1"]);
    }
    // The other file may be whole, and rule out what the broken one would allow.
    node.settings.accept_env_when_unprivileged = false;
    let marker =
        json!({"source": "/dev/null", "destination": "/var/run/nvidia-container-devices/0"});
    let hook = json!({"path": "/bin/nvidia-ctk", "args": ["nvidia-ctk", "hook", "update-ldcache"]});
    for config in [
        asking("0"),
        asking("/var/run/nvidia-container-devices"),
        with_env(&["DOCKER_RESOURCE_GPU=0"]),
        with_env(&["OWN_NAME=GPU-01000100-0000-0000-0000-000000000001"]),
        annotated("nvidia.com/gpu=0, nvidia.com/gpu=1"),
        annotated("vendor.com/gpu=0"),
        json!({"mounts": [marker]}),
        json!({"hooks": {"createContainer": [hook]}}),
    ] {
        assert_mentions(&node.error(&config), &["toolkit.toml", "line 1"]);
    }
}
