use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::LazyLock;

use super::*;
use crate::input::Bind;
use crate::{Criu, criu_variable};

const OPTIONS: [&str; 5] = ["ro", "nosuid", "nodev", "rbind", "rprivate"];

fn nvidia(words: &str) -> Value {
    let args: Vec<&str> = words.split(' ').collect();
    json!({"path": format!("/nowhere/{}", args[0]), "args": args})
}

fn ldcache() -> Value {
    nvidia("nvidia-cdi-hook update-ldcache --folder /usr/lib64")
}

fn foreign(name: &str) -> Value {
    json!({"path": "/bin/sh", "args": [name], "x-unknown": 1})
}

fn bind(destination: &str, options: &[&str]) -> Value {
    json!({"destination": destination, "source": "/", "options": options})
}

fn config(hooks: &[Value]) -> Value {
    json!({
        "root": {"path": "rootfs"},
        "x-unknown": {"kept": 1e3},
        "hooks": {"createContainer": hooks},
        "linux": {"namespaces": [{"type": "mount"}]},
        "mounts": [
            {"destination": "/proc", "type": "proc", "source": "proc"},
            bind("/ours/early", &OPTIONS),
            {"destination": "/sys/fs/cgroup", "type": "cgroup", "source": "cgroup"},
            bind("/theirs/before", &OPTIONS),
            bind("/ours/lib/libcuda.so.550", &OPTIONS),
            bind("/ours/lib/libGLX_nvidia.so.550", &OPTIONS),
            bind("/var/run/secrets/token", &["rbind", "rprivate", "ro"]),
        ],
    })
}

/// Folds with the default options, as changed by `adjust`.
fn fold_with<'a>(
    config: &mut Value,
    adjust: impl FnOnce(&mut FoldOptions<'a>),
) -> Result<Folded, Error> {
    static OURS: LazyLock<[String; 3]> = LazyLock::new(|| {
        [
            "/ours/early",
            "/ours/lib/libcuda.so.550",
            "/ours/lib/libGLX_nvidia.so.550",
        ]
        .map(String::from)
    });
    let mut options = FoldOptions {
        program: Path::new("/bin/sh"),
        bundle: Path::new("/nowhere"),
        disabled: &[],
        shortcuts: true,
        movable_mounts: &*OURS,
        restoring: false,
    };
    adjust(&mut options);
    fold(config, &options)
}

fn plan_of(mut config: Value) -> PassInput {
    let bundle = tempfile::tempdir().unwrap();
    fold_with(&mut config, |options| options.bundle = bundle.path()).unwrap();
    plans(&config).next().unwrap().unwrap()
}

fn destinations(mounts: &[Bind]) -> Vec<&str> {
    mounts
        .iter()
        .map(|bind| bind.destination.to_str().unwrap())
        .collect()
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
        let error = fold_with(&mut config, |_| {}).unwrap_err().to_string();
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
    assert!(fold_with(&mut config, |_| {}).unwrap().changed);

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
    let folded = fold_with(&mut absent, |_| {}).unwrap();
    assert_eq!(absent["hooks"]["createContainer"], json!([]));
    assert!(folded.warnings[0].contains("\"novel\""), "{folded:?}");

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
        assert_eq!(fold_with(&mut present, |_| {}).unwrap().warnings, [""; 0]);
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
        let folded = fold_with(&mut config, |options| options.disabled = &names).unwrap();
        assert_eq!(
            folded,
            Folded {
                changed: true,
                warnings: vec![]
            }
        );
        assert_eq!(
            (&config["hooks"]["createContainer"], &config["mounts"]),
            (&json!([]), &mounts)
        );
    }
}

#[test]
fn the_pass_takes_the_tail_of_the_mounts_from_one_of_ours() {
    let mut config = config(&[ldcache()]);
    let head = list(&config["mounts"])[..4].to_vec();
    fold_with(&mut config, |_| {}).unwrap();
    assert_eq!(list(&config["mounts"]), head);
    let mounts = plans(&config).next().unwrap().unwrap().mounts;
    let expected = [
        "/ours/lib/libcuda.so.550",
        "/ours/lib/libGLX_nvidia.so.550",
        "/var/run/secrets/token",
    ];
    assert_eq!(destinations(&mounts), expected);
    assert_eq!(
        mounts.iter().map(|bind| bind.optional).collect::<Vec<_>>(),
        [false, true, false]
    );
}

#[test]
fn mounts_that_containerd_injected_are_known_by_name() {
    let mut config = config(&[ldcache()]);
    config["mounts"] = json!([
        bind("/data", &OPTIONS),
        bind("/usr/bin/nvidia-smi", &OPTIONS)
    ]);
    assert_eq!(
        destinations(&plan_of(config).mounts),
        ["/usr/bin/nvidia-smi"]
    );
}

#[test]
fn runc_keeps_the_mounts_wherever_the_difference_could_show() {
    let last = |mount: Value| ("/mounts/6", mount);
    for (place, value) in [
        (
            "/linux/namespaces",
            json!([{"type": "mount"}, {"type": "user"}]),
        ),
        (
            "/linux/namespaces",
            json!([{"type": "mount", "path": "/proc/1/ns/mnt"}]),
        ),
        ("/linux/namespaces", json!([])),
        (
            "/linux",
            json!({"namespaces": [{"type": "mount"}], "rootfsPropagation": "rshared"}),
        ),
        (
            "/hooks",
            json!({"createContainer": [ldcache()], "poststop": [foreign("x")]}),
        ),
        (
            "/hooks",
            json!({"createContainer": [foreign("x"), ldcache()]}),
        ),
        ("/mounts/3", bind("/theirs", &["rbind", "rshared"])),
        last(json!({"destination": "/a/b/c/d", "type": "tmpfs", "source": "tmpfs"})),
        last(json!({"destination": "/a", "source": "/", "options": ["bind"], "uidMappings": []})),
        last(json!({"destination": "/a", "source": "relative", "options": ["bind"]})),
        last(json!({"destination": "/a", "source": "/proc/none", "options": ["bind", "rw"]})),
        last(bind("/a", &["rbind", "rro"])),
        last(bind("/a", &["rbind", "ro", "rw"])),
        last(bind("/a", &["rbind", "rslave"])),
        last(bind("/a b", &OPTIONS)),
        last(bind("/a/../dev/b", &OPTIONS)),
        last(bind("/dev/a/b/c", &OPTIONS)),
        last(bind("/proc/meminfo", &OPTIONS)),
    ] {
        let mut config = config(&[ldcache()]);
        *config.pointer_mut(place).unwrap() = value.clone();
        assert_eq!(plan_of(config).mounts, [], "{place} = {value}");
    }
    let mut config = config(&[ldcache()]);
    fold_with(&mut config, |options| options.shortcuts = false).unwrap();
    let plan = plans(&config).next().unwrap().unwrap();
    assert!(plan.mounts.is_empty() && !plan.reuse_cache);
}

#[test]
fn a_restore_gets_the_pass_before_criu_and_keeps_its_mounts() {
    let links = nvidia("nvidia-cdi-hook create-symlinks --link a::/dev/dri/b --link c::/d");
    let mut config = config(&[links, nvidia("nvidia-cdi-hook update-application-profile")]);
    config["linux"]["devices"] =
        json!([{"path": "/dev/nvidia2", "minor": 2}, {"path": "/dev/nvidiactl", "minor": 255}]);
    let mounts = config["mounts"].clone();
    fold_with(&mut config, |options| options.restoring = true).unwrap();
    assert_eq!(
        (&config["hooks"]["createContainer"], &config["mounts"]),
        (&json!([]), &mounts)
    );
    let plan = plans(&config).next().unwrap().unwrap();
    let links = Step::CreateSymlinks(vec![("c".into(), "/d".into())]);
    assert_eq!(
        plan.steps,
        [links, Step::UpdateApplicationProfile(Some(vec![2]))]
    );
    assert_eq!(plan.mounts.len(), 5);
}

#[test]
fn criu_is_told_of_moved_mounts_in_words_that_the_image_cannot_choose() {
    let folder = tempfile::tempdir().unwrap();
    let bundle = folder.path();
    let mut config = config(&[ldcache()]);
    fold_with(&mut config, |options| options.bundle = bundle).unwrap();
    fs::write(bundle.join("config.json"), config.to_string()).unwrap();
    fs::create_dir_all(bundle.join("rootfs/run")).unwrap();
    std::os::unix::fs::symlink("/", bundle.join("rootfs/var")).unwrap();

    assert_eq!(criu_variable(bundle, Criu::Restore).unwrap(), None);
    let (_, file) = criu_variable(bundle, Criu::Checkpoint).unwrap().unwrap();
    let lines = fs::read_to_string(file).unwrap();
    assert_eq!(
        lines.lines().last(),
        Some("external mnt[/run/secrets/token]:/run/secrets/token")
    );

    fs::create_dir(bundle.join("rootfs/x\nverbosity 4")).unwrap();
    std::os::unix::fs::symlink("x\nverbosity 4", bundle.join("rootfs/ours")).unwrap();
    assert!(matches!(
        criu_variable(bundle, Criu::Checkpoint),
        Err(Error::CriuPath(_))
    ));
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
    for seed in 0..crate::rounds(2000) {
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
        if fold_with(&mut config, |_| {}).is_err() {
            continue;
        }
        successes += 1;
        assert_eq!(
            (others(&config), &config["x-unknown"]),
            (others(&before), &before["x-unknown"]),
            "seed {seed}"
        );
        let once = config.clone();
        assert!(
            !fold_with(&mut config, |_| {}).unwrap().changed,
            "seed {seed}"
        );
        assert_eq!(config, once, "seed {seed}");
    }
    assert!(successes > 100);
}
