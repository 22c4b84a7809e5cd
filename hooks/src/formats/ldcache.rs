//! The bytes of `/etc/ld.so.cache`, in the format that every glibc since 2.2 loads.

use std::cmp::{Ordering, Reverse};
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use super::elf::{number, string};

pub const MAX_SIZE: usize = 16 << 20;
const MAX_ENTRIES: usize = 100_000;
const MAX_PATH: usize = 4095;

const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
/// Before glibc 2.32, a table in the libc5 format comes first.
const OLD_MAGIC: &[u8] = b"ld.so-1.7.0";
const HEADER_SIZE: usize = 48;
const ENTRY_SIZE: usize = 24;
const LITTLE_ENDIAN: u32 = 2;
const EXTENSION_MAGIC: u32 = 0xeaa4_2174;
const HWCAPS_SECTION: u32 = 1;
/// Marks a `hwcap` field that holds an index into the names of the `glibc-hwcaps` directories.
const HWCAPS_INDEX: u64 = 1 << 62;

#[derive(Clone, Debug, PartialEq)]
pub struct Entry<'a> {
    pub soname: &'a [u8],
    pub directory: &'a [u8],
    pub file: &'a [u8],
    pub flags: u32,
    pub variant: Variant<'a>,
}

impl Entry<'_> {
    pub fn path(&self) -> PathBuf {
        OsString::from_vec([self.directory, b"/", self.file].concat()).into()
    }
}

/// Which processors a library is built for. The loader takes the first entry that suits it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Variant<'a> {
    /// It lies in `glibc-hwcaps/<name>`.
    Named(&'a [u8]),
    /// It lies in a directory such as `tls` or `haswell`, which glibc knew until 2.36.
    Legacy(Reverse<(u32, u64)>),
    Baseline,
}

/// The entries of a cache, less those from `glibc-hwcaps`, which a scan finds again.
pub fn parse(file: &[u8]) -> Option<Vec<Entry<'_>>> {
    let mut cache = file;
    if file.starts_with(OLD_MAGIC) {
        cache = file.get((16 + 12 * number(file, 12, 4)? as usize).next_multiple_of(8)..)?;
    }
    let count = number(cache, MAGIC.len(), 4)? as usize;
    if !cache.starts_with(MAGIC) || count > MAX_ENTRIES {
        return None;
    }
    let mut entries = Vec::with_capacity(count);
    for entry in cache
        .get(HEADER_SIZE..)?
        .get(..count * ENTRY_SIZE)?
        .chunks_exact(ENTRY_SIZE)
    {
        let variant = match number(entry, 16, 8)? {
            0 => Variant::Baseline,
            hwcap if hwcap & HWCAPS_INDEX != 0 => continue,
            hwcap => Variant::Legacy(Reverse((hwcap.count_ones(), hwcap))),
        };
        let soname = string(cache, number(entry, 4, 4)? as usize, 255)?;
        let path = string(cache, number(entry, 8, 4)? as usize, MAX_PATH)?;
        let Some(slash) = path.iter().rposition(|&byte| byte == b'/') else {
            continue;
        };
        entries.push(Entry {
            soname,
            directory: &path[..slash],
            file: &path[slash + 1..],
            flags: number(entry, 0, 4)? as u32,
            variant,
        });
    }
    Some(entries)
}

/// Puts entries in the order of the loader's binary search. Of equal ones the first stays first.
pub fn sort(entries: &mut [Entry]) {
    entries.sort_by(|a, b| {
        compare_names(b.soname, a.soname)
            .then(b.flags.cmp(&a.flags))
            .then_with(|| a.variant.cmp(&b.variant))
    });
}

/// The cache that holds these sorted entries.
pub fn serialize(entries: &[Entry]) -> io::Result<Vec<u8>> {
    let too_large = || {
        io::Error::other(format!(
            "the linker cache would be over {MAX_SIZE} bytes long"
        ))
    };
    let mut names: Vec<&[u8]> = (entries.iter())
        .filter_map(|entry| {
            if let Variant::Named(name) = entry.variant {
                Some(name)
            } else {
                None
            }
        })
        .collect();
    names.sort_unstable();
    names.dedup();

    let strings_start = HEADER_SIZE + entries.len() * ENTRY_SIZE;
    let mut cache = Vec::with_capacity(strings_start + entries.len() * 64);
    cache.resize(strings_start, 0);
    for (index, entry) in entries.iter().enumerate() {
        let path = add_string(&mut cache, &[entry.directory, b"/", entry.file]);
        let soname = match entry.soname == entry.file {
            true => path + entry.directory.len() as u32 + 1,
            false => add_string(&mut cache, &[entry.soname]),
        };
        let hwcap = match entry.variant {
            Variant::Named(name) => {
                HWCAPS_INDEX | names.partition_point(|other| *other < name) as u64
            }
            Variant::Legacy(bits) => bits.0.1,
            Variant::Baseline => 0,
        };
        let fields = [
            entry.flags,
            soname,
            path,
            0,
            hwcap as u32,
            (hwcap >> 32) as u32,
        ];
        put(&mut cache, HEADER_SIZE + index * ENTRY_SIZE, &fields);
        if cache.len() > MAX_SIZE {
            return Err(too_large());
        }
    }

    let name_offsets: Vec<u32> = names
        .iter()
        .map(|name| add_string(&mut cache, &[name]))
        .collect();
    let strings_size = (cache.len() - strings_start) as u32;
    let mut extension = 0;
    if !names.is_empty() {
        extension = cache.len().next_multiple_of(4);
        let directory = [
            EXTENSION_MAGIC,
            1,
            HWCAPS_SECTION,
            0,
            extension as u32 + 24,
            4 * names.len() as u32,
        ];
        let words = [&directory[..], &name_offsets].concat();
        cache.resize(extension + 4 * words.len(), 0);
        put(&mut cache, extension, &words);
    }
    cache[..MAGIC.len()].copy_from_slice(MAGIC);
    put(
        &mut cache,
        MAGIC.len(),
        &[
            entries.len() as u32,
            strings_size,
            LITTLE_ENDIAN,
            extension as u32,
        ],
    );
    Ok(cache)
}

fn add_string(cache: &mut Vec<u8>, parts: &[&[u8]]) -> u32 {
    let offset = cache.len() as u32;
    parts.iter().for_each(|part| cache.extend_from_slice(part));
    cache.push(0);
    offset
}

fn put(cache: &mut [u8], offset: usize, words: &[u32]) {
    for (place, word) in cache[offset..].chunks_exact_mut(4).zip(words) {
        place.copy_from_slice(&word.to_le_bytes());
    }
}

/// The loader's order of names: runs of digits compare as numbers, and above any other character.
pub fn compare_names(mut a: &[u8], mut b: &[u8]) -> Ordering {
    loop {
        let (Some(&first), Some(&second)) = (a.first(), b.first()) else {
            return a.len().cmp(&b.len());
        };
        let order = match (first.is_ascii_digit(), second.is_ascii_digit()) {
            (true, true) => take_number(&mut a).cmp(&take_number(&mut b)),
            (false, false) => {
                (a, b) = (&a[1..], &b[1..]);
                // The loader compares C's `char`, which is signed on x86 and unsigned on Arm.
                (first as std::ffi::c_char).cmp(&(second as std::ffi::c_char))
            }
            (first_is_digit, second_is_digit) => first_is_digit.cmp(&second_is_digit),
        };
        if order.is_ne() {
            return order;
        }
    }
}

/// Wraps like the loader's `int`, since wheels put long hashes in sonames.
fn take_number(text: &mut &[u8]) -> i32 {
    let mut value = 0_i32;
    while let [digit @ b'0'..=b'9', rest @ ..] = text {
        value = value.wrapping_mul(10).wrapping_add(i32::from(digit - b'0'));
        *text = rest;
    }
    value
}
