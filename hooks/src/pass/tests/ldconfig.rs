//! Our cache and links beside those of the machine's own ldconfig.

use std::fs;
use std::process::Command;

use fastrand::Rng;
use nix::libc;

use super::{ARM64, Abi, NATIVE, Tree, ldcache, library};

const DIRECTORIES: [&str; 4] = ["/opt/first", "/driver", "/opt/last", "/usr/lib"];
const STEMS: [&str; 9] = [
    "liba", "liba1", "liba10", "liba2", "liba-b", "liba_b", "libA", "libé", "ld-x",
];
const SECOND_ABI: Abi = if cfg!(target_arch = "aarch64") {
    ARM64
} else {
    (libc::EM_386, 4)
};

fn output(program: &str, args: &[&str]) -> String {
    let mut command = Command::new(program);
    let output = command
        .args(args)
        .env("PATH", "/usr/sbin:/sbin:/usr/bin:/bin")
        .env("LC_ALL", "C")
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

impl Tree {
    fn ldconfig(&self) {
        // ldconfig would otherwise trust what it noted of a file that has since been replaced.
        output("ldconfig", &["-i", "-r", self.path("").to_str().unwrap()]);
    }

    /// The cache as glibc reads it.
    fn printed_cache(&self) -> Vec<String> {
        let printed = output(
            "ldconfig",
            &["-p", "-C", self.path("/etc/ld.so.cache").to_str().unwrap()],
        );
        printed
            .lines()
            .filter(|line| line.contains("=>"))
            // A 32-bit library that does not need libc gets a flag that the loader takes alike.
            .map(|line| line.trim().replace("(ELF", "(libc6"))
            .collect()
    }

    fn links(&self) -> Vec<String> {
        let listing = output(
            "find",
            &[
                self.path("").to_str().unwrap(),
                "-type",
                "l",
                "-printf",
                "%P %l\n",
            ],
        );
        let mut links: Vec<_> = listing.lines().map(str::to_owned).collect();
        links.sort();
        links
    }
}

/// Installs a library in one of the ways that packages, builds and drivers do. As on any working
/// system, a name that ends in a soname's version stands for that soname alone.
fn install(tree: &Tree, random: &mut Rng, directory: &str) {
    let index = random.usize(..STEMS.len());
    let (stem, abi) = (
        STEMS[index],
        if index == 1 && directory == "/opt/last" {
            SECOND_ABI
        } else {
            NATIVE
        },
    );
    let soname = format!("{stem}.so.{}", random.u8(1..3));
    let path = |name: &str| format!("{directory}/{name}");
    let versioned = format!("{soname}.{}", random.u8(..12));
    let content = library(abi, Some(&soname), None);
    let link_if_free = |link: &str, target: &str| {
        if tree.path(&path(link)).symlink_metadata().is_err() {
            tree.link(&path(link), target);
        }
    };
    match random.u8(..9) {
        0 => _ = tree.file(&path(&versioned), content),
        1 => {
            _ = tree.file(
                &path(&format!(
                    "{stem}.so.{}.{}",
                    random.u16(500..),
                    random.u8(..)
                )),
                content,
            )
        }
        2 => {
            _ = tree.file(
                &path(&format!("{stem}-plugin.so")),
                library(abi, None, None),
            )
        }
        3 => _ = tree.file(&path(&format!("{stem}-script.so")), "GROUP ( libc.so.6 )\n"),
        4 => {
            _ = tree.file(
                &path(&format!("{stem}-whole.so.1")),
                library(abi, Some(&format!("{stem}-whole.so.1")), None),
            )
        }
        5 => {
            _ = tree.file(
                &path(&format!(
                    "glibc-hwcaps/x86-64-v{}/{versioned}",
                    random.u8(2..5)
                )),
                content,
            )
        }
        _ => {
            tree.file(&path(&versioned), content);
            link_if_free(&soname, &versioned);
            link_if_free(&format!("{stem}.so"), &soname);
        }
    }
}

/// An image whose cache is real, but was built before the last libraries came.
fn random_tree(seed: u64) -> Tree {
    let (tree, mut random) = (Tree::new(), Rng::with_seed(seed));
    tree.file(
        "/etc/ld.so.conf",
        "/opt/first # comment\ninclude /etc/ld.so.conf.d/*.conf\n",
    )
    .file(
        "/etc/ld.so.conf.d/last.conf",
        "\n/opt/last/\n/missing\n/opt/first\n",
    )
    .link("/lib", "usr/lib");
    for _ in 0..random.usize(..30) {
        let directory = DIRECTORIES[random.usize(..DIRECTORIES.len())];
        install(&tree, &mut random, directory);
    }
    tree.ldconfig();
    for _ in 0..random.usize(..8) {
        let directory = DIRECTORIES[random.usize(..DIRECTORIES.len())];
        install(&tree, &mut random, directory);
    }
    tree
}

#[test]
fn the_cache_and_links_are_ldconfigs_with_and_without_reuse() {
    for seed in 0..crate::rounds(20) {
        let theirs = random_tree(seed);
        theirs
            .file("/etc/ld.so.conf.d/00-nvcr.conf", "/driver\n")
            .ldconfig();
        for reuse_cache in [false, true] {
            let ours = random_tree(seed);
            assert_eq!(
                ours.run(vec![ldcache(&["/driver"])], reuse_cache).unwrap(),
                [""; 0]
            );
            assert_eq!(
                ours.printed_cache(),
                theirs.printed_cache(),
                "seed {seed}, reuse {reuse_cache}"
            );
            assert_eq!(
                ours.links(),
                theirs.links(),
                "seed {seed}, reuse {reuse_cache}"
            );
            // What the pass left in the configuration leads ldconfig to the same cache.
            ours.ldconfig();
            assert_eq!(ours.printed_cache(), theirs.printed_cache(), "seed {seed}");
        }
    }
}

#[test]
fn a_cache_in_the_format_before_glibc_2_32_is_reused() {
    let tree = Tree::new();
    tree.library("/opt/lib/liba.so.1.0", "liba.so.1")
        .file("/etc/ld.so.conf", "");
    output(
        "ldconfig",
        &[
            "-r",
            tree.path("").to_str().unwrap(),
            "-c",
            "compat",
            "/opt/lib",
        ],
    );
    assert!(
        fs::read(tree.path("/etc/ld.so.cache"))
            .unwrap()
            .starts_with(b"ld.so-1.7.0")
    );
    // The entry can survive only by way of the old cache, and only if this file is not opened.
    tree.file("/opt/lib/liba.so.1.0", "").update(&[]);
    assert_eq!(tree.cached("liba.so.1"), ["/opt/lib/liba.so.1"]);

    tree.run(vec![ldcache(&[])], false).unwrap();
    assert_eq!(tree.cached("liba.so.1"), [""; 0]);
}

#[test]
fn an_arm64_cache_has_the_bytes_that_its_loader_expects() {
    let tree = Tree::new();
    tree.file(
        "/d/libcuda.so.550.1",
        library(ARM64, Some("libcuda.so.1"), None),
    )
    .update(&["/d"]);
    let words = |words: &[u32]| {
        words
            .iter()
            .flat_map(|word| word.to_le_bytes())
            .collect::<Vec<_>>()
    };
    let expected = [
        &b"glibc-ld.so.cache1.1"[..],
        // One entry, 16 bytes of strings, little-endian, no extensions.
        &words(&[1, 16, 2, 0, 0, 0, 0]),
        // FLAG_AARCH64_LIB64 | FLAG_ELF_LIBC6, the soname, the path, no OS version, no hwcap.
        &words(&[0x0a03, 75, 72, 0, 0, 0]),
        b"/d/libcuda.so.1\0",
    ];
    assert_eq!(
        fs::read(tree.path("/etc/ld.so.cache")).unwrap(),
        expected.concat()
    );
    assert_eq!(
        tree.printed_cache(),
        ["libcuda.so.1 (libc6,AArch64) => /d/libcuda.so.1"]
    );
}
