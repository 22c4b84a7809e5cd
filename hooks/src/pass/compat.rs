//! `enable-cuda-compat`: decides whether the image's own `libcuda` is better than the host's.

use std::io;
use std::path::PathBuf;

use nix::dir::Type;
use serde_json::{Map, Value};

use crate::formats::elf::Elf;
use crate::input::Compat;
use crate::pass::warnings::Warnings;
use crate::root::{Root, is_absent};

const LIBRARY_PREFIX: &str = "libcuda.so.";
const NOTE_SECTION: &[u8] = b".note.cuda.fwd_compatibility";
const NOTE_OWNER: &[u8] = b"NVIDIA Corporation";

/// What a compatibility library says about itself.
#[derive(Debug, Default, PartialEq)]
pub struct Note {
    cuda: String,
    /// The major versions of the kernel drivers that it works with.
    drivers: Vec<u64>,
}

/// The directory of the compatibility libraries, without links, if they are to be used.
pub fn choose(root: &Root, compat: &Compat, warnings: &mut Warnings) -> Option<PathBuf> {
    if compat.host_driver.is_empty() && compat.host_cuda.is_empty() {
        return None;
    }
    examine(root, compat).unwrap_or_else(|error| {
        if !is_absent(&error) {
            warnings.add(format!(
                "enable-cuda-compat: {:?} is not used: {error}",
                compat.directory
            ));
        }
        None
    })
}

fn examine(root: &Root, compat: &Compat) -> io::Result<Option<PathBuf>> {
    let directory = root.open_directory(&compat.directory)?;
    let is_versioned = |name: &[u8]| {
        name.strip_prefix(LIBRARY_PREFIX.as_bytes())
            .is_some_and(|rest| rest.contains(&b'.'))
    };
    let mut libraries = root.list(&directory, is_versioned)?;
    libraries.retain(|(_, file_type)| *file_type == Type::File);
    let name = match libraries.as_slice() {
        [] => return Ok(None),
        [(name, _)] => name,
        _ => {
            return Err(io::Error::other(
                "it holds more than one version of libcuda",
            ));
        }
    };
    let file = root.open_regular(&directory.child(name)?)?;
    let note = Elf::read(&file).and_then(|elf| Note::parse(&elf.note(NOTE_SECTION, NOTE_OWNER)?));
    let version = name
        .to_str()
        .and_then(|name| name.strip_prefix(LIBRARY_PREFIX))
        .unwrap_or_default();
    is_better(compat, version, note)
        .then(|| root.canonical(&compat.directory))
        .transpose()
}

fn is_better(compat: &Compat, library_version: &str, note: Option<Note>) -> bool {
    match (
        note,
        version(&compat.host_driver).zip(version(library_version)),
    ) {
        (Some(note), Some((host, library))) => note.drivers.contains(&host[0]) && library > host,
        (Some(note), None) => version(&note.cuda)
            .zip(version(&compat.host_cuda))
            .is_some_and(|(library, host)| library > host),
        (None, Some((host, library))) => compat.host_cuda.is_empty() && library[0] > host[0],
        (None, None) => false,
    }
}

/// One to three numbers.
fn version(text: &str) -> Option<[u64; 3]> {
    let mut numbers = [0; 3];
    for (index, part) in text.split('.').enumerate() {
        *numbers.get_mut(index)? = part.parse().ok()?;
    }
    Some(numbers)
}

impl Note {
    pub fn parse(json: &[u8]) -> Option<Self> {
        let mut note = Self::default();
        for (key, value) in serde_json::from_slice::<Map<String, Value>>(json).ok()? {
            match key.to_ascii_lowercase().as_str() {
                _ if value.is_null() => {}
                "cuda version" => note.cuda = serde_json::from_value(value).ok()?,
                "driver" => note.drivers = serde_json::from_value(value).ok()?,
                _ => {}
            }
        }
        Some(note)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_choice_follows_the_note_and_the_versions() {
        let note = r#"{"Format":1,"CUDA Version":"12.9","Driver":[535,550],"Device":[1]}"#;
        for (driver, cuda, library, note, expected) in [
            ("550.163.01", "", "575.57.08", note, true),
            ("560.35.03", "", "575.57.08", note, false),
            ("550.54.15", "", "550.163.01", note, true),
            ("550.163.01", "", "550.163.1", note, false),
            ("", "12.4", "575.57.08", note, true),
            ("", "12.10", "575.57.08", note, false),
            ("550.163.01", "12.4", "1.x", note, true),
            ("550.163.01", "", "1.x", note, false),
            ("550.163.01", "12.4", "575.57.08", "", false),
            ("550.163.01", "", "575.57.08", "", true),
            ("550.163.01", "", "575.57.08", r#"{"driver":"550"}"#, true),
            ("550.54.15", "", "550.163.01", "", false),
            ("550.163.01", "", "575.57.08.1", "", false),
            ("latest", "", "575.57.08", "", false),
        ] {
            let compat = Compat {
                host_driver: driver.into(),
                host_cuda: cuda.into(),
                directory: "/".into(),
            };
            let chosen = is_better(&compat, library, Note::parse(note.as_bytes()));
            assert_eq!(chosen, expected, "{driver:?} {cuda:?} {library:?} {note}");
        }
    }
}
