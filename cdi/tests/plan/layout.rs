//! Folding NVIDIA's hooks into the pass, in configs into which containerd has injected a GPU.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use cdi::{Error, Launch, OciConfig, Plan, Planner, Settings};
use hooks::input::{PassInput, Step};
use serde_json::{Value, json};

const ENVIRONMENT: [&str; 1] =
    ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"];
pub const OPTIONS: [&str; 5] = ["ro", "nosuid", "nodev", "rbind", "rprivate"];

pub fn nvidia(words: &str) -> Value {
    let args: Vec<&str> = words.split(' ').collect();
    json!({"path": format!("/nowhere/{}", args[0]), "args": args})
}

pub fn ldcache() -> Value {
    nvidia("nvidia-cdi-hook update-ldcache --folder /usr/lib64")
}

pub fn foreign(name: &str) -> Value {
    json!({"path": "/bin/sh", "args": [name], "x-unknown": 1})
}

pub fn bind(destination: &str, options: &[&str]) -> Value {
    json!({"destination": destination, "source": "/", "options": options})
}

pub fn config(hooks: &[Value]) -> Value {
    json!({
        "root": {"path": "rootfs"},
        "x-unknown": {"kept": 1},
        "hooks": {"createContainer": hooks},
        "linux": {"namespaces": [{"type": "mount"}]},
        "mounts": [
            {"destination": "/proc", "type": "proc", "source": "proc"},
            bind("/ours/early", &OPTIONS),
            {"destination": "/sys/fs/cgroup", "type": "cgroup", "source": "cgroup"},
            bind("/theirs/before", &OPTIONS),
            bind("/ours/lib/libnvidia-ml.so.550", &OPTIONS),
            bind("/ours/lib/libGLX_nvidia.so.550", &OPTIONS),
            bind("/var/run/secrets/token", &["rbind", "rprivate", "ro"]),
        ],
    })
}

/// Plans with the default settings under runc, as changed by `adjust`, and edits the config.
pub fn fold_with<'a>(
    json: &mut Value,
    adjust: impl FnOnce(&mut Launch<'a>, &mut Settings),
) -> Result<Plan, Error> {
    let mut settings = Settings::default();
    let mut launch = Launch {
        program: Path::new("/bin/sh"),
        ..Launch::imagined()
    };
    adjust(&mut launch, &mut settings);
    let mut config = OciConfig::from(json.clone());
    let plan = Planner::new(&config, &settings)?.into_plan(&launch)?;
    plan.edit(&mut config)?;
    *json = config.json().clone();
    Ok(plan)
}

pub fn fold(config: &mut Value) -> Result<Plan, Error> {
    fold_with(config, |_, _| {})
}

/// What the pass is given on its command line.
pub fn pass_in(config: &Value) -> PassInput {
    let mut hooks = config["hooks"].as_object().unwrap().values().flat_map(list);
    let pass = hooks
        .find(|hook| hook["args"][1] == hooks::SUBCOMMAND)
        .unwrap();
    let arguments = list(&pass["args"])[2..]
        .iter()
        .map(|it| text(it).to_owned());
    PassInput::from_arguments(arguments).unwrap()
}

pub fn plan_of(mut config: Value) -> PassInput {
    fold(&mut config).unwrap();
    pass_in(&config)
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[test]
fn every_spelling_gives_the_same_step() {
    for words in [
        "nvidia-cdi-hook update-ldcache --folder /a --folder /b",
        "nvidia-ctk hook update-ldcache --folder=/a,/b/",
        "nvidia-ctk --debug hook update-ldcache -folder /a --quiet --folder b",
        "nvidia-cdi-hook -d=true update-ldcache --ldconfig-path /sbin/ldconfig.real --folder /a,/b",
        "nvidia-cdi-hook update-ldcache --container-spec - --folder /a --folder /b",
    ] {
        let steps = plan_of(config(&[nvidia(words)])).steps;
        assert_eq!(
            steps,
            [Step::UpdateLdcache(vec!["/a".into(), "/b".into()])],
            "{words}"
        );
    }
}

#[test]
fn bad_arguments_name_the_hook_and_the_value() {
    for (words, value) in [
        ("create-symlinks --link a:/b", "\"a:/b\""),
        ("create-symlinks --link a::b::c", "\"a::b::c\""),
        ("create-symlinks --link", "\"--link\" needs a value"),
        ("chmod --mode 9 --path /dev/dri", "\"9\""),
        ("chmod --path /dev/dri", "mode \"\""),
        ("chmod --mode 755 --path=", "blank"),
        ("update-ldcache --folder /a\n/b", "\"/a\\n/b\""),
        ("update-ldcache --novel", "\"--novel\""),
    ] {
        let mut config = config(&[nvidia(&format!("nvidia-cdi-hook {words}"))]);
        let error = fold(&mut config).unwrap_err().to_string();
        assert!(
            error.contains(value) && error.contains(words.split(' ').next().unwrap()),
            "{error}"
        );
    }
}

#[test]
fn other_hooks_keep_their_place_and_the_legacy_hook_goes() {
    let link = nvidia("nvidia-cdi-hook create-symlinks --link a::/b");
    let mut config = config(&[
        foreign("1"),
        link.clone(),
        link,
        foreign("2"),
        ldcache(),
        foreign("3"),
    ]);
    config["hooks"]["prestart"] = json!([
        nvidia("nvidia-container-runtime-hook prestart"),
        foreign("0")
    ]);
    assert!(!fold(&mut config).unwrap().is_empty());

    assert_eq!(config["hooks"]["prestart"], json!([foreign("0")]));
    let hooks = list(&config["hooks"]["createContainer"]);
    let names: Vec<_> = hooks.iter().map(|hook| text(&hook["args"][0])).collect();
    assert_eq!(names, ["1", "cdi-shim-hooks", "2", "cdi-shim-hooks", "3"]);
    assert_eq!(hooks[2], foreign("2"));
    assert_eq!(hooks[1]["env"], json!(ENVIRONMENT));
}

#[test]
fn an_unknown_hook_runs_through_the_real_program_or_is_reported() {
    let mut absent = config(&[nvidia("nvidia-cdi-hook novel --flag")]);
    let folded = fold(&mut absent).unwrap();
    assert_eq!(absent["hooks"]["createContainer"], json!([]));
    assert!(
        folded.left_out[0].what.contains("\"novel\"") && !folded.left_out[0].routine,
        "{folded:?}"
    );

    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("nvidia-ctk");
    fs::write(&program, "").unwrap();
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
    for words in [
        "nvidia-ctk hook novel",
        "nvidia-ctk hook update-ldcache --novel",
    ] {
        let mut hook = nvidia(words);
        hook["path"] = json!(program);
        let mut present = config(&[hook.clone()]);
        assert_eq!(fold(&mut present).unwrap().left_out, []);
        hook["env"] = json!(ENVIRONMENT);
        assert_eq!(present["hooks"]["createContainer"], json!([hook]));
    }
}

#[test]
fn hooks_that_are_switched_off_leave_no_pass() {
    for names in [
        vec!["update-ldcache".into(), "novel".into()],
        vec!["all".into()],
    ] {
        let mut config = config(&[
            ldcache(),
            nvidia("nvidia-cdi-hook novel"),
            nvidia("nvidia-cdi-hook noop"),
        ]);
        let mounts = config["mounts"].clone();
        let folded = fold_with(&mut config, |_, settings| settings.disabled_hooks = names).unwrap();
        assert!(!folded.is_empty() && folded.layout.unwrap().hooks.is_empty());
        let routine = folded.left_out.iter().filter(|it| it.routine);
        assert_eq!(routine.count(), 3);
        assert_eq!(
            (&config["hooks"]["createContainer"], &config["mounts"]),
            (&json!([]), &mounts)
        );
    }
}

/// Seeded, so a failure repeats.
#[test]
fn any_spec_folds_once_and_keeps_what_is_not_ours() {
    let words = [
        "hook",
        "chmod",
        "--mode",
        "755",
        "--path",
        "--link",
        "a::b",
        "::",
        "--folder=",
        "/é",
        "-",
        "--",
        "update-ldcache",
        "create-symlinks",
        "enable-cuda-compat",
        "novel",
        "--debug",
        ",",
        "",
    ];
    let mut successes = 0;
    for seed in 0..2000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut config = config(&[]);
        for stage in ["prestart", "createRuntime", "createContainer", "poststop"] {
            let hooks = (0..random.usize(..4)).map(|index| match random.u8(..6) {
                0 => foreign(&index.to_string()),
                1 => [
                    json!(null),
                    json!(7),
                    json!({"path": "nvidia-ctk", "args": 7}),
                ][random.usize(..3)]
                .clone(),
                2 => ldcache(),
                _ => {
                    let words: Vec<_> = (0..random.usize(..5))
                        .map(|_| words[random.usize(..words.len())])
                        .collect();
                    nvidia(&format!("nvidia-ctk {}", words.join(" ")))
                }
            });
            config["hooks"][stage] = hooks.collect();
        }
        let others = |config: &Value| -> Vec<Value> {
            let hooks = config["hooks"].as_object().unwrap().values().flat_map(list);
            hooks
                .filter(|hook| hook["x-unknown"] == 1)
                .cloned()
                .collect()
        };
        let before = config.clone();
        if fold(&mut config).is_err() {
            continue;
        }
        successes += 1;
        assert_eq!(
            (others(&config), &config["x-unknown"]),
            (others(&before), &before["x-unknown"]),
            "seed {seed}"
        );
        let once = config.clone();
        fold(&mut config).unwrap();
        assert_eq!(config, once, "seed {seed}");
    }
    assert!(successes > 100);
}
