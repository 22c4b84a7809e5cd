//! Damaged input for each parser of image content. `CDI_SHIM_FUZZ` lengthens the run.

use std::cell::Cell;

use fastrand::Rng;
use nix::libc;

use super::{NATIVE, library};
use crate::formats::elf::{Elf, Source};
use crate::formats::ldcache::{self as format, Entry, Variant};
use crate::pass::compat::Note;
use crate::pass::ldcache::conf::{self, Line};

/// Counts the bytes that a parser asks for.
struct Metered(Vec<u8>, Cell<usize>);

impl Source for Metered {
    fn bytes_at(&self, offset: u64, length: usize) -> Option<Vec<u8>> {
        self.1.set(self.1.get() + length);
        Some(
            self.0
                .iter()
                .skip(offset as usize)
                .take(length)
                .copied()
                .collect(),
        )
    }
}

fn damaged(sample: &[u8], seed: u64) -> Vec<u8> {
    const EDGES: [u64; 7] = [0, 1, 0xff, 0xffff, 0x7fff_ffff, 1 << 63, u64::MAX];
    let (mut bytes, mut random) = (sample.to_vec(), Rng::with_seed(seed));
    for _ in 0..random.usize(1..8) {
        let at = random.usize(..=bytes.len());
        let patch = match random.u8(..12) {
            0 => {
                bytes.truncate(at);
                continue;
            }
            1..4 => vec![random.u8(..)],
            4..6 => sample[random.usize(..sample.len())..]
                .iter()
                .take(16)
                .copied()
                .collect(),
            _ => EDGES[random.usize(..EDGES.len())].to_le_bytes()[..1 << random.u8(..4)].to_vec(),
        };
        let aligned = at - at % patch.len();
        bytes[aligned..]
            .iter_mut()
            .zip(patch)
            .for_each(|(byte, new)| *byte = new);
    }
    bytes
}

#[test]
fn a_damaged_library_costs_a_few_small_reads() {
    let note = r#"{"CUDA Version":"12.9","Driver":[550]}"#;
    let parse = |bytes: Vec<u8>| {
        let file = Metered(bytes, Cell::new(0));
        let parsed = Elf::read(&file).map(|elf| {
            let note = elf.note(b".note.cuda.fwd_compatibility", b"NVIDIA Corporation");
            (
                elf.library().and_then(|library| library.soname),
                note.and_then(|note| Note::parse(&note)),
            )
        });
        assert!(file.1.get() < 400 << 10);
        parsed
    };
    for abi in [NATIVE, (libc::EM_386, 4)] {
        let sample = library(abi, Some("libcuda.so.1"), Some(note));
        assert_eq!(
            parse(sample.clone()),
            Some((Some(b"libcuda.so.1".into()), Note::parse(note.as_bytes())))
        );
        for seed in 0..crate::rounds(5000) {
            parse(damaged(&sample, seed));
        }
    }
}

#[test]
fn what_is_read_of_a_damaged_cache_can_be_written_and_read_again() {
    let entry = |soname, variant| Entry {
        soname,
        directory: b"/lib",
        file: b"liba.so.1",
        flags: 0x303,
        variant,
    };
    let entries = [
        entry(b"liba.so.1", Variant::Named(b"v2")),
        entry(b"liba.so.1", Variant::Baseline),
        entry(b"lib99999999999", Variant::Baseline),
    ];
    let new = format::serialize(&entries).unwrap();
    let old = [b"ld.so-1.7.0\0\0\0\0\0", &new[..]].concat();
    for sample in [new, old] {
        assert_eq!(format::parse(&sample).unwrap(), entries[1..]);
        for seed in 0..crate::rounds(5000) {
            let bytes = damaged(&sample, seed);
            let mut entries = format::parse(&bytes).unwrap_or_default();
            format::sort(&mut entries);
            assert_eq!(
                format::parse(&format::serialize(&entries).unwrap()).unwrap(),
                entries,
                "seed {seed}"
            );
        }
    }
}

/// The standard library's sort may panic on an order that is not total.
#[test]
fn the_order_of_names_is_total() {
    for seed in 0..crate::rounds(20_000) {
        let mut random = Rng::with_seed(seed);
        let mut name = || {
            (0..random.usize(..13))
                .map(|_| b"0199999a.\xff"[random.usize(..10)])
                .collect::<Vec<u8>>()
        };
        let mut names = [name(), name(), name()];
        names.sort_by(|a, b| format::compare_names(a, b));
        let order = |a: usize, b: usize| format::compare_names(&names[a], &names[b]);
        assert!(
            order(0, 1).is_le() && order(1, 2).is_le() && order(0, 2).is_le(),
            "seed {seed}"
        );
        assert_eq!(order(0, 2), order(2, 0).reverse(), "seed {seed}");
    }
}

#[test]
fn a_damaged_configuration_gives_absolute_directories_on_one_line() {
    let sample = b"\xef\xbb\xbf# a\r\ninclude /etc/*.conf b\n /usr/lib=libc6 # c\nhwcap 1 d\n";
    assert_eq!(conf::lines(sample).count(), 3);
    for seed in 0..crate::rounds(5000) {
        for line in conf::lines(&damaged(sample, seed)) {
            if let Line::Directory(path) = line {
                assert!(
                    path.is_absolute() && !path.to_string_lossy().contains(['\n', '#']),
                    "seed {seed}"
                );
            }
        }
    }
}
