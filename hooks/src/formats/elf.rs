//! Reads a shared library's soname and notes with a few small reads, however large or false it is.

use std::borrow::Cow;
use std::fs::File;
use std::os::unix::fs::FileExt;

/// The first read. It holds the headers, and all of a small library's strings.
const HEAD_SIZE: usize = 4096;
/// The most that is read of any table or note.
const MAX_READ: usize = 64 << 10;
const MAX_NAME: usize = 255;

const ET_DYN: u64 = 3;
const PT_LOAD: u64 = 1;
const PT_DYNAMIC: u64 = 2;
const SHT_NOTE: u64 = 7;
const DT_NULL: u64 = 0;
const DT_STRTAB: u64 = 5;
const DT_SONAME: u64 = 14;

/// Bytes that can be read from any offset. A read stops short at the end.
pub trait Source {
    fn bytes_at(&self, offset: u64, length: usize) -> Option<Vec<u8>>;
}

impl Source for File {
    fn bytes_at(&self, offset: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        let length = self.read_at(&mut bytes, offset).ok()?;
        bytes.truncate(length);
        Some(bytes)
    }
}

/// A little-endian shared object.
pub struct Elf<'a> {
    source: &'a dyn Source,
    head: Vec<u8>,
    /// The size of an address: 4 or 8.
    word: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Library {
    /// The machine and ABI, as the linker cache writes them. See [`super::NATIVE_FLAGS`].
    pub flags: u32,
    pub soname: Option<Vec<u8>>,
}

struct Segment {
    kind: u64,
    offset: u64,
    address: u64,
    size: u64,
}

/// The little-endian number of `size` bytes at `offset`.
pub(super) fn number(bytes: &[u8], offset: usize, size: usize) -> Option<u64> {
    let bytes = bytes.get(offset..)?.get(..size)?;
    Some(
        bytes
            .iter()
            .rfold(0, |number, &byte| number << 8 | u64::from(byte)),
    )
}

/// The string at `offset`, if it ends within `limit` bytes.
pub(super) fn string(bytes: &[u8], offset: usize, limit: usize) -> Option<&[u8]> {
    let rest = bytes.get(offset..)?;
    Some(
        std::ffi::CStr::from_bytes_until_nul(&rest[..rest.len().min(limit + 1)])
            .ok()?
            .to_bytes(),
    )
}

impl<'a> Elf<'a> {
    pub fn read(source: &'a dyn Source) -> Option<Self> {
        let head = source.bytes_at(0, HEAD_SIZE)?;
        let word = match head.strip_prefix(b"\x7fELF")? {
            [1, 1, ..] => 4,
            [2, 1, ..] => 8,
            _ => return None,
        };
        (number(&head, 16, 2)? == ET_DYN).then_some(Self { source, head, word })
    }

    pub fn library(&self) -> Option<Library> {
        let flags = self.cache_flags()?;
        let segments = self.segments()?;
        let dynamic = segments
            .iter()
            .find(|segment| segment.kind == PT_DYNAMIC && segment.size > 0)?;
        let table = self.bytes(dynamic.offset, dynamic.size)?;
        let value_of = |wanted| {
            let entries = table.chunks_exact(2 * self.word);
            let entries = entries
                .filter_map(|entry| self.word_at(entry, 0).zip(self.word_at(entry, self.word)));
            entries
                .take_while(|&(tag, _)| tag != DT_NULL)
                .find(|&(tag, _)| tag == wanted)
                .map(|(_, value)| value)
        };
        let strings = value_of(DT_STRTAB)?;
        let Some(soname) = value_of(DT_SONAME) else {
            return Some(Library {
                flags,
                soname: None,
            });
        };

        let strings = segments
            .iter()
            .filter(|segment| segment.kind == PT_LOAD)
            .find_map(|segment| {
                let within = strings
                    .checked_sub(segment.address)
                    .filter(|within| *within < segment.size)?;
                segment.offset.checked_add(within)
            })?;
        let soname = self.bytes(strings.checked_add(soname)?, MAX_NAME as u64 + 1)?;
        Some(Library {
            flags,
            soname: Some(string(&soname, 0, MAX_NAME)?.to_owned()),
        })
    }

    /// The content of the first note in a section, without padding, if it is this owner's.
    pub fn note(&self, section_name: &[u8], owner: &[u8]) -> Option<Vec<u8>> {
        let word = self.word;
        let size = 16 + 6 * word;
        let table = self.table(24 + 2 * word, 36 + 3 * word, size)?;
        let content = |section: &[u8]| {
            self.bytes(
                self.word_at(section, 8 + 2 * word)?,
                self.word_at(section, 8 + 3 * word)?,
            )
        };
        let names = content(
            table
                .chunks_exact(size)
                .nth(number(&self.head, 38 + 3 * word, 2)? as usize)?,
        )?;
        let section = table.chunks_exact(size).find(|section| {
            let name =
                number(section, 0, 4).and_then(|name| string(&names, name as usize, MAX_NAME));
            number(section, 4, 4) == Some(SHT_NOTE) && name == Some(section_name)
        })?;

        let note = content(section)?;
        let alignment = self.word_at(section, 16 + 4 * word)?.max(1);
        let owner_size =
            usize::try_from(number(&note, 0, 4)?.checked_next_multiple_of(alignment)?).ok()?;
        let (found_owner, rest) = note.get(12..)?.split_at_checked(owner_size)?;
        let description = &rest[..rest.len().min(number(&note, 4, 4)? as usize)];
        (without_padding(found_owner) == owner).then(|| without_padding(description).to_owned())
    }

    /// glibc's `FLAG_ELF_LIBC6`, with the bits of the ABIs that x86-64 and arm64 machines run.
    fn cache_flags(&self) -> Option<u32> {
        let processor_flags = number(&self.head, 24 + 3 * self.word, 4)?;
        match (number(&self.head, 18, 2)? as u16, self.word) {
            (nix::libc::EM_X86_64, 8) => Some(0x0303),
            (nix::libc::EM_X86_64, _) => Some(0x0803),
            (nix::libc::EM_AARCH64, 8) => Some(0x0a03),
            // Hard and soft floating point.
            (nix::libc::EM_ARM, 4) if processor_flags & 0x400 != 0 => Some(0x0903),
            (nix::libc::EM_ARM, 4) if processor_flags & 0x200 != 0 => Some(0x0b03),
            (nix::libc::EM_386 | nix::libc::EM_ARM, 4) => Some(0x0003),
            _ => None,
        }
    }

    fn segments(&self) -> Option<Vec<Segment>> {
        let word = self.word;
        let size = 8 + 6 * word;
        let table = self.table(24 + word, 32 + 3 * word, size)?;
        let segment = |header: &[u8]| {
            Some(Segment {
                kind: number(header, 0, 4)?,
                offset: self.word_at(header, word)?,
                address: self.word_at(header, 2 * word)?,
                size: self.word_at(header, 4 * word)?,
            })
        };
        table.chunks_exact(size).map(segment).collect()
    }

    /// The table whose offset and number of entries stand at these places of the file header.
    fn table(&self, offset_at: usize, count_at: usize, entry_size: usize) -> Option<Cow<'_, [u8]>> {
        self.bytes(
            self.word_at(&self.head, offset_at)?,
            number(&self.head, count_at, 2)? * entry_size as u64,
        )
    }

    fn word_at(&self, bytes: &[u8], offset: usize) -> Option<u64> {
        number(bytes, offset, self.word)
    }

    fn bytes(&self, offset: u64, length: u64) -> Option<Cow<'_, [u8]>> {
        let length = length.min(MAX_READ as u64) as usize;
        match self
            .head
            .get(usize::try_from(offset).ok()?..)
            .and_then(|rest| rest.get(..length))
        {
            Some(bytes) => Some(Cow::Borrowed(bytes)),
            None => self.source.bytes_at(offset, length).map(Cow::Owned),
        }
    }
}

fn without_padding(bytes: &[u8]) -> &[u8] {
    let start = bytes.iter().position(|&byte| byte != 0).unwrap_or(0);
    &bytes[start
        ..bytes
            .iter()
            .rposition(|&byte| byte != 0)
            .map_or(start, |last| last + 1)]
}
