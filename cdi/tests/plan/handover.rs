//! Which mounts the pass makes, and what the record and CRIU learn of them.

use std::fs;

use cdi::oci::Runtime;
use cdi::{Criu, Error, Maker, Plan, criu_variable};
use hooks::input::{Bind, Step};
use serde_json::{Value, json};

use crate::layout::*;

fn destinations(mounts: &[Bind]) -> Vec<&str> {
    let paths = mounts.iter().map(|bind| bind.destination.to_str().unwrap());
    paths.collect()
}

#[test]
fn the_pass_takes_plain_binds_from_the_end_and_passes_over_the_kernel_s_trees() {
    let mut config = config(&[ldcache()]);
    let mounts = list(&config["mounts"]).to_vec();
    fold(&mut config).unwrap();
    assert_eq!(config["mounts"], json!([mounts[0], mounts[2]]));
    let mounts = pass_in(&config).mounts;
    let expected = [
        "/ours/early",
        "/theirs/before",
        "/ours/lib/libnvidia-ml.so.550",
        "/ours/lib/libGLX_nvidia.so.550",
        "/var/run/secrets/token",
    ];
    assert_eq!(destinations(&mounts), expected);
    let optional = Vec::from_iter(mounts.iter().map(|bind| bind.optional));
    assert_eq!(optional, [false, false, false, true, false]);
}

#[test]
fn a_mount_never_changes_places_with_one_that_it_could_cover() {
    let tmpfs = |path| json!({"destination": path, "type": "tmpfs", "source": "tmpfs"});
    let plain = |path| bind(path, &OPTIONS);
    let slave = bind("/b", &["rbind", "rslave"]);
    for (runtime, mounts, expected) in [
        (
            Runtime::KnownRunc,
            json!([plain("/a"), tmpfs("/b"), plain("/c")]),
            "/c",
        ),
        (
            Runtime::KnownRunc,
            json!([
                plain("/a"),
                plain("/sys"),
                tmpfs("/sys/fs/cgroup"),
                plain("/sys/b")
            ]),
            "/a /sys/b",
        ),
        (
            Runtime::KnownRunc,
            json!([plain("/sys/a/b"), tmpfs("/sys/a"), plain("/dev/shm")]),
            "",
        ),
        (Runtime::KnownRunc, json!([plain("/a"), plain("/")]), ""),
        (Runtime::KnownRunc, json!([plain("/a"), slave]), "/a /b"),
        (
            Runtime::KnownRunc,
            json!([plain("/sys/devices"), plain("/sys/module")]),
            "/sys/devices /sys/module",
        ),
        (
            Runtime::Crun(1, 28),
            json!([plain("/sys/devices"), plain("/sys/module")]),
            "/sys/module",
        ),
    ] {
        let mut config = config(&[ldcache()]);
        config["mounts"] = mounts.clone();
        config["linux"]["rootfsPropagation"] = "rslave".into();
        config["linux"]["maskedPaths"] = json!(["/sys/devices/virtual/powercap"]);
        fold_with(&mut config, |launch, _| launch.runtime = runtime).unwrap();
        assert_eq!(
            destinations(&pass_in(&config).mounts).join(" "),
            expected,
            "{mounts}"
        );
    }
}

#[test]
fn only_a_root_that_an_early_runtime_made_read_only_is_opened_again() {
    for (runtime, read_only_snapshot, expected) in [
        (Runtime::Crun(1, 25), false, true),
        (Runtime::Crun(1, 25), true, false),
        (Runtime::Crun(1, 26), false, false),
        (Runtime::KnownRunc, false, false),
    ] {
        let mut config = config(&[ldcache()]);
        config["root"]["readonly"] = true.into();
        fold_with(&mut config, |launch, _| {
            (launch.runtime, launch.read_only_snapshot) = (runtime, read_only_snapshot)
        })
        .unwrap();
        assert_eq!(pass_in(&config).reopen_root, expected, "{runtime}");
    }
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
        (
            "/mounts",
            json!([
                bind("/dev/a/b/c", &OPTIONS),
                bind("/proc/meminfo", &OPTIONS)
            ]),
        ),
    ] {
        let mut config = config(&[ldcache()]);
        *config.pointer_mut(place).unwrap() = value.clone();
        assert_eq!(plan_of(config).mounts, [], "{place} = {value}");
    }
    let mut config = config(&[ldcache()]);
    fold_with(&mut config, |_, settings| settings.shortcuts = false).unwrap();
    let plan = pass_in(&config);
    assert!(plan.mounts.is_empty() && !plan.reuse_cache);
}

#[test]
fn a_restore_gets_the_pass_before_criu_and_keeps_its_mounts() {
    let links = nvidia("nvidia-cdi-hook create-symlinks --link a::/dev/dri/b --link c::/d");
    let mut config = config(&[links, nvidia("nvidia-cdi-hook update-application-profile")]);
    config["linux"]["devices"] =
        json!([{"path": "/dev/nvidia2", "minor": 2}, {"path": "/dev/nvidiactl", "minor": 255}]);
    let mounts = config["mounts"].clone();
    fold_with(&mut config, |launch, _| launch.restoring = true).unwrap();
    assert_eq!(
        (&config["hooks"]["createContainer"], &config["mounts"]),
        (&json!([]), &mounts)
    );
    let plan = pass_in(&config);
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
    fold_with(&mut config, |launch, _| launch.bundle = bundle)
        .unwrap()
        .record(bundle)
        .unwrap();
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

#[test]
fn an_unknown_runtime_keeps_every_mount() {
    let mut config = config(&[ldcache()]);
    let mounts = config["mounts"].clone();
    fold_with(&mut config, |launch, _| launch.runtime = Runtime::Other).unwrap();
    assert_eq!(
        (&config["mounts"], pass_in(&config).mounts),
        (&mounts, vec![])
    );
}

#[test]
fn a_bundle_of_the_first_release_gives_its_layout_from_its_config() {
    let folder = tempfile::tempdir().unwrap();
    let bundle = folder.path();
    let mut config = config(&[ldcache()]);
    fs::write(bundle.join("config.json"), config.to_string()).unwrap();
    assert_eq!(Plan::recorded(bundle), Ok(None));

    let plan = fold_with(&mut config, |launch, _| launch.bundle = bundle).unwrap();
    let expected = plan.layout.unwrap();
    assert!(expected.mounts().any(|it| it.made_by == Maker::Pass));
    fs::write(bundle.join("config.json"), config.to_string()).unwrap();
    fs::create_dir(bundle.join("rootfs")).unwrap();
    // That release left no record if containerd had injected the GPU.
    for record in [
        None,
        Some(r#"{"version":1,"plan":{"devices":["nvidia.com/gpu=0"]}}"#),
    ] {
        record.inspect(|text| fs::write(bundle.join("cdi-plan.json"), text).unwrap());
        let recorded = Plan::recorded(bundle).unwrap().unwrap();
        assert_eq!(recorded.devices.len(), record.iter().len());
        let layout = recorded.layout.unwrap();
        assert_eq!(
            Vec::from_iter(layout.mounts()),
            Vec::from_iter(expected.mounts())
        );
        assert_eq!(layout.hooks, expected.hooks);
        assert!(criu_variable(bundle, Criu::Checkpoint).unwrap().is_some());
    }
}
