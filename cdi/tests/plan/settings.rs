use std::path::PathBuf;

use cdi::{GuardMode, Mode, Settings};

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
        ("mode = cdi", "mode = cdi"),
    ] {
        let error = load("", &format!("# A comment.\n{own}"))
            .checked()
            .unwrap_err();
        assert_mentions(&error.to_string(), &["own.toml", "line 2", cause]);
    }
}

#[test]
fn a_broken_file_stops_only_containers_that_ask() {
    let mut node = Node::new();
    node.settings = load("[nvidia-container-runtime", "shortcuts = false");
    assert!(!node.settings.shortcuts);
    assert!(node.plan(&with_env(&["A=b"])).unwrap().is_empty());
    for request in ["0", "/var/run/nvidia-container-devices"] {
        assert_mentions(&node.error(&asking(request)), &["toolkit.toml", "line 1"]);
    }
}
