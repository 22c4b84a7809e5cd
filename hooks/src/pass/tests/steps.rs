//! Each step, on ordinary and on odd images.

use std::env::consts::ARCH;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::{NATIVE, Tree, ldcache, library};
use crate::input::{Compat, Step};
use crate::pass::ldcache::conf::{COMPAT_FILE, FOLDERS_FILE, INCLUDE_OURS};

fn link(target: &str, link: &str) -> Vec<Step> {
    vec![Step::CreateSymlinks(vec![(target.into(), link.into())])]
}

fn compat_steps(host_driver: &str) -> Vec<Step> {
    let compat = Compat {
        host_driver: host_driver.into(),
        host_cuda: String::new(),
        directory: "/cuda/compat".into(),
    };
    vec![Step::EnableCudaCompat(compat), ldcache(&["/driver"])]
}

#[test]
fn a_link_replaces_files_and_links_but_no_directory() {
    let tree = Tree::new();
    tree.file("/file", "")
        .link("/link", "elsewhere")
        .link("/dangling", "/made/on/the/way")
        .file("/folder/x", "");
    for (path, made) in [
        ("/file", "/file"),
        ("/link", "/link"),
        ("/link", "/link"),
        ("/dangling/a/b", "/made/on/the/way/a/b"),
    ] {
        tree.run(link("../t", path), true).unwrap();
        assert_eq!(fs::read_link(tree.path(made)).unwrap(), Path::new("../t"));
    }
    let error = tree.run(link("t", "/folder"), true).unwrap_err();
    assert!(format!("{error:#}").contains("\"/folder\""), "{error:#}");
    assert_eq!(
        fs::read_dir(tree.path("")).unwrap().count(),
        5,
        "a temporary file was left"
    );
}

#[test]
fn a_step_for_graphics_alone_fails_with_a_warning() {
    let tree = Tree::new();
    tree.file("/usr/lib/gbm", "").file("/etc/nvidia", "");
    let mut steps = link("t", "/usr/lib/gbm/nvidia-drm_gbm.so");
    steps.push(Step::UpdateApplicationProfile(Some(vec![0])));
    let warnings = tree.run(steps, true).unwrap();
    assert_eq!(warnings.len(), 2);
    assert!(
        warnings
            .iter()
            .all(|warning| warning.contains("only graphics")),
        "{warnings:?}"
    );
}

#[test]
fn the_profile_has_a_bit_for_each_minor_up_to_63() {
    let tree = Tree::new();
    let warnings = tree
        .run(
            vec![Step::UpdateApplicationProfile(Some(vec![1, 3, 63, 64]))],
            true,
        )
        .unwrap();
    let profile = tree.read("/etc/nvidia/nvidia-application-profiles-rc.d/10-container.conf");
    assert!(
        profile.contains("\"EGLVisibleDGPUDevices\",0x800000000000000a]"),
        "{profile}"
    );
    assert!(warnings[0].contains("minor 64"));
}

#[test]
fn chmod_skips_what_is_absent() {
    let tree = Tree::new();
    tree.file("/a", "").link("/b", "/a");
    tree.run(
        vec![Step::Chmod {
            mode: 0o751,
            paths: vec!["/absent".into(), "/b".into()],
        }],
        true,
    )
    .unwrap();
    assert_eq!(tree.path("/a").metadata().unwrap().mode() & 0o7777, 0o751);
}

#[test]
fn compatibility_libraries_come_first_only_while_they_are_better() {
    let tree = Tree::new();
    let compat = library(
        NATIVE,
        Some("libcuda.so.1"),
        Some(r#"{"CUDA Version":"12.9","Driver":[550]}"#),
    );
    tree.file("/cuda-12.9/compat/libcuda.so.575.57.08", compat)
        .link("/cuda", "/cuda-12.9")
        .library("/driver/libcuda.so.550.1", "libcuda.so.1");
    tree.run(compat_steps("550.163.01"), true).unwrap();
    assert_eq!(
        tree.cached("libcuda.so.1"),
        ["/cuda-12.9/compat/libcuda.so.1", "/driver/libcuda.so.1"]
    );
    assert_eq!(tree.read(COMPAT_FILE), "/cuda-12.9/compat\n");

    // The same tree as an image, on a host whose driver the note does not list.
    tree.run(compat_steps("560.35.03"), true).unwrap();
    assert_eq!(tree.cached("libcuda.so.1")[0], "/driver/libcuda.so.1");
    assert!(!tree.path(COMPAT_FILE).exists());
}

#[test]
fn the_configuration_is_read_as_people_save_it() {
    for (main, included) in [
        ("include /etc/ld.so.conf.d/*.conf\n", "/a\n"),
        ("include ld.so.conf.d/*.conf", "/a"),
        (
            "\u{feff}include\t/none /etc/*.d/[a-c]?**.conf\r\n",
            "\u{feff}# note\r\n  /a// # note\r\n",
        ),
        (
            "include /etc/ld.so.conf.d/*\n",
            "hwcap 1 nosegneg\ninclude ../ld.so.conf\n/a=libc6\n",
        ),
    ] {
        let tree = Tree::new();
        tree.file("/etc/ld.so.conf", main)
            .file("/etc/ld.so.conf.d/app.conf", included);
        tree.library("/a/libx.so.1", "libx.so.1")
            .library("/driver/libx.so.1", "libx.so.1")
            .update(&["/driver"]);
        assert_eq!(
            tree.cached("libx.so.1"),
            ["/driver/libx.so.1", "/a/libx.so.1"],
            "{main:?}"
        );
        // Only the third pattern misses our files.
        let expected = main.replace('\u{feff}', &format!("{INCLUDE_OURS}\n"));
        assert_eq!(tree.read("/etc/ld.so.conf"), expected);
    }
}

#[test]
fn a_second_pass_keeps_the_first_ones_folders() {
    let tree = Tree::new();
    for folder in ["/a", "/b", "/a"] {
        tree.update(&[folder]);
    }
    assert_eq!(tree.read(FOLDERS_FILE), "/a\n/b\n");
}

#[test]
fn a_cached_link_that_dangles_is_dropped() {
    let tree = Tree::new();
    tree.library("/a/libx.so.1.0", "libx.so.1")
        .link("/a/libx.so", "libx.so.1")
        .update(&["/a"]);
    tree.cleared("/a/libx.so.1.0");
    tree.library("/b/libx.so.1.1", "libx.so.1").update(&["/b"]);
    assert_eq!(
        (tree.cached("libx.so.1"), tree.cached("libx.so")),
        (vec!["/b/libx.so.1".to_owned()], vec![])
    );
}

#[test]
fn a_soname_cannot_place_a_link_elsewhere() {
    let tree = Tree::new();
    for (index, soname) in ["../escaped", "/escaped", "..", ".", "", "escaped/"]
        .iter()
        .enumerate()
    {
        tree.library(&format!("/a/lib{index}.so"), soname);
    }
    tree.update(&["/a"]);
    assert_eq!(fs::read_dir(tree.path("/a")).unwrap().count(), 6);
    assert!(tree.path("/escaped").symlink_metadata().is_err());
}

#[test]
fn musl_keeps_its_own_path_or_its_defaults() {
    let file = format!("/etc/ld-musl-{ARCH}.path");
    for (own, start) in [
        (None, "/driver\n/lib\n/usr/local/lib\n/usr/lib\n"),
        (Some("/own:/lib"), "/own\n/lib\n/driver\n"),
    ] {
        let tree = Tree::new();
        tree.file(&format!("/lib/ld-musl-{ARCH}.so.1"), "");
        own.map(|own| tree.file(&file, own));
        tree.update(&["/driver"]);
        assert!(tree.read(&file).starts_with(start), "{}", tree.read(&file));
    }
}

#[test]
fn an_image_that_asks_for_endless_work_fails_with_the_reason() {
    let tree = Tree::new();
    for index in 0..40 {
        tree.link(&format!("/loop/{index}"), "/loop");
    }
    tree.file("/etc/ld.so.conf", "include /loop/*/*/none*\n".repeat(9));
    let error = tree.run(vec![ldcache(&[])], true).unwrap_err();
    assert!(
        format!("{error:#}").contains("list fewer directories"),
        "{error:#}"
    );
}

#[test]
fn what_cannot_be_written_is_no_failure_if_it_is_there_already() {
    for musl in [false, true] {
        let tree = Tree::new();
        tree.library("/driver/libcuda.so.550.1", "libcuda.so.1")
            .link("/driver/libcuda.so.1", "libcuda.so.550.1")
            .file("/usr/lib/other", "")
            .file("/lib/other", "");
        if musl {
            tree.file(&format!("/lib/ld-musl-{ARCH}.so.1"), "");
        }
        let steps = |target| {
            let mut steps = link(target, "/driver/libcuda.so");
            steps.extend([
                ldcache(&["/driver"]),
                Step::UpdateApplicationProfile(Some(vec![1])),
            ]);
            steps
        };
        tree.run(steps("libcuda.so.1"), true).unwrap();
        let frozen = ["/etc", "/driver", "/usr", "/lib"];
        assert_eq!(
            tree.run_protecting(steps("libcuda.so.1"), true, &frozen)
                .unwrap(),
            [""; 0]
        );

        // The same result in other words: another spelling of the link, a cache that lacks one of
        // the image's own libraries, and musl's path on one line.
        tree.library("/usr/lib/libown.so.1", "libown.so.1");
        tree.file(&format!("/etc/ld-musl-{ARCH}.path"), "/lib:/driver");
        tree.run_protecting(steps("/driver/libcuda.so.550.1"), true, &frozen)
            .unwrap();

        tree.library("/driver/libnew.so.1", "libnew.so.1");
        let unserved = tree.run_protecting(vec![ldcache(&["/driver"])], true, &frozen);
        assert_eq!(
            unserved.is_ok(),
            musl,
            "only glibc needs each library in its cache"
        );
        assert!(
            tree.run_protecting(link("libnew.so.1", "/driver/libcuda.so"), true, &frozen)
                .is_err()
        );
    }
}
