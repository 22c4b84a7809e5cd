//! The pass on folders that stand in for a root. Mounts need root, so they are tested end to end.

mod fuzz;
mod ldconfig;
mod steps;

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::PathBuf;

use nix::libc;
use tempfile::TempDir;

use super::Pass;
use crate::formats::ldcache as format;
use crate::input::{PassInput, Step};

/// An ELF machine, and the size of its addresses.
type Abi = (u16, usize);

const NATIVE: Abi = if cfg!(target_arch = "aarch64") {
    ARM64
} else {
    (libc::EM_X86_64, 8)
};
const ARM64: Abi = (libc::EM_AARCH64, 8);

/// The smallest file that ldconfig takes for a library, with a compatibility note if one is given.
fn library((machine, word): Abi, soname: Option<&str>, note: Option<&str>) -> Vec<u8> {
    const ADDRESS: usize = 0x10000;
    let (segments, dynamic, sections, names, note_at, strings) = (64, 256, 320, 512, 576, 1024);
    let mut file = vec![0; 1400];
    let mut put = |offset: usize, size: usize, value: usize| {
        file[offset..][..size].copy_from_slice(&value.to_le_bytes()[..size]);
    };
    put(0, 7, 0x01_0100_464c_457f | (word / 4) << 32);
    put(16, 8, 3 | usize::from(machine) << 16 | 1 << 32);
    put(24 + word, word, segments);
    put(24 + 2 * word, word, sections);
    for (index, value) in [40 + 3 * word, 8 + 6 * word, 2, 16 + 6 * word, 2, 0]
        .into_iter()
        .enumerate()
    {
        put(28 + 3 * word + 2 * index, 2, value);
    }
    for (index, (kind, offset, size)) in [(1, 0, 1400), (2, dynamic, 6 * word)]
        .into_iter()
        .enumerate()
    {
        let header = segments + index * (8 + 6 * word);
        put(header, 4, kind);
        for (field, value) in [(1, offset), (2, ADDRESS + offset), (4, size), (5, size)] {
            put(header + field * word, word, value);
        }
    }
    for (index, value) in [
        5,
        ADDRESS + strings,
        if soname.is_some() { 14 } else { 0 },
        1,
    ]
    .into_iter()
    .enumerate()
    {
        put(dynamic + index * word, word, value);
    }
    let note_kind = if note.is_some() { 7 } else { 1 };
    for (index, (kind, offset, size)) in [(3, names, 64), (note_kind, note_at, 400)]
        .into_iter()
        .enumerate()
    {
        let header = sections + index * (16 + 6 * word);
        put(header, 8, index | kind << 32);
        for (field, value) in [
            (8 + 2 * word, offset),
            (8 + 3 * word, size),
            (16 + 4 * word, 4),
        ] {
            put(header + field, word, value);
        }
    }
    let note = note.unwrap_or_default();
    put(note_at, 8, 19 | (note.len() + 1) << 32);
    for (offset, text) in [
        (names + 1, ".note.cuda.fwd_compatibility"),
        (note_at + 12, "NVIDIA Corporation"),
        (note_at + 32, note),
        (strings + 1, soname.unwrap_or_default()),
    ] {
        file[offset..][..text.len()].copy_from_slice(text.as_bytes());
    }
    file
}

/// A bundle with a root in it.
struct Tree(TempDir);

impl Tree {
    fn new() -> Self {
        let tree = Self(tempfile::tempdir().unwrap());
        fs::create_dir(tree.path("")).unwrap();
        tree
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0
            .path()
            .join("rootfs")
            .join(path.trim_start_matches('/'))
    }

    /// The path, with its folder made and nothing at it.
    fn cleared(&self, path: &str) -> PathBuf {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        _ = fs::remove_file(&path);
        path
    }

    fn file(&self, path: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::write(self.cleared(path), content).unwrap();
        self
    }

    fn library(&self, path: &str, soname: &str) -> &Self {
        self.file(path, library(NATIVE, Some(soname), None))
    }

    fn link(&self, path: &str, target: &str) -> &Self {
        symlink(target, self.cleared(path)).unwrap();
        self
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    /// Runs the steps, and returns the warnings.
    fn run(&self, steps: Vec<Step>, reuse_cache: bool) -> anyhow::Result<Vec<String>> {
        self.run_protecting(steps, reuse_cache, &[])
    }

    /// As `run`, with these folders standing for read-only volumes.
    fn run_protecting(
        &self,
        steps: Vec<Step>,
        reuse_cache: bool,
        volumes: &[&str],
    ) -> anyhow::Result<Vec<String>> {
        let volumes = volumes.iter().map(|it| self.path(it).metadata().unwrap());
        let plan = PassInput {
            root: self.path(""),
            reuse_cache,
            steps,
            read_only: volumes.map(|it| (it.dev(), it.ino())).collect(),
            ..PassInput::default()
        };
        let mut pass = Pass::new(&plan)?;
        pass.take_steps()?;
        pass.warnings.save(self.0.path())?;
        Ok(crate::take_warnings(self.0.path()))
    }

    fn update(&self, folders: &[&str]) -> Vec<String> {
        self.run(vec![ldcache(folders)], true).unwrap()
    }

    /// The paths that the cache gives for a soname, best first.
    fn cached(&self, soname: &str) -> Vec<String> {
        let cache = fs::read(self.path("/etc/ld.so.cache")).unwrap();
        let entries = format::parse(&cache)
            .unwrap()
            .into_iter()
            .filter(|entry| entry.soname == soname.as_bytes());
        entries
            .map(|entry| {
                format!(
                    "{}/{}",
                    entry.directory.escape_ascii(),
                    entry.file.escape_ascii()
                )
            })
            .collect()
    }
}

fn ldcache(folders: &[&str]) -> Step {
    Step::UpdateLdcache(folders.iter().map(PathBuf::from).collect())
}
