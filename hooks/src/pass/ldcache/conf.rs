//! Reads `/etc/ld.so.conf` and the files that it includes.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};

use crate::pass::warnings::Warnings;
use crate::root::{Root, is_absent};

pub const MAIN_FILE: &str = "/etc/ld.so.conf";
pub const DEFAULT_CONTENT: &[u8] = b"include /etc/ld.so.conf.d/*.conf\n";
/// Our two files have fixed names that sort as the toolkit's do, the first before the second.
pub const COMPAT_FILE: &str = "/etc/ld.so.conf.d/00-compat-cdi-shim.conf";
pub const FOLDERS_FILE: &str = "/etc/ld.so.conf.d/00-nvcr-cdi-shim.conf";
/// For a configuration that does not include them.
pub const INCLUDE_OURS: &str = "include /etc/ld.so.conf.d/00-*-cdi-shim.conf";
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// For all files together.
pub const MAX_SIZE: usize = 1 << 20;
const MAX_DEPTH: usize = 16;
const MAX_FILES: usize = 4096;
const LIKE_THE_SHELL: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

#[derive(Debug, Default)]
pub struct Conf {
    pub directories: Vec<PathBuf>,
    /// Where in `directories` a line added to [`FOLDERS_FILE`] would stand, if that is included.
    pub folders_at: Option<usize>,
    pub main_file_is_missing: bool,
}

#[derive(Debug, PartialEq)]
pub enum Line<'a> {
    Directory(&'a Path),
    Include(&'a Path),
}

struct Reader<'a> {
    root: &'a Root,
    warnings: &'a mut Warnings,
    conf: Conf,
    seen: HashSet<PathBuf>,
    bytes_left: usize,
}

pub fn read(root: &Root, warnings: &mut Warnings) -> Conf {
    let mut reader = Reader {
        root,
        warnings,
        conf: Conf::default(),
        seen: HashSet::new(),
        bytes_left: MAX_SIZE,
    };
    reader.include(Path::new(MAIN_FILE), 0);
    reader.conf
}

/// Makes this the first line of the main file.
pub fn prepend(root: &Root, line: &str) -> io::Result<()> {
    let own = root.read(MAIN_FILE, MAX_SIZE)?;
    let own = own.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&own);
    let line = [line.as_bytes(), b"\n"].concat();
    if own.starts_with(&line) {
        return Ok(());
    }
    root.write(MAIN_FILE, &[&line, own].concat(), 0o644)
}

pub fn lines(text: &[u8]) -> impl Iterator<Item = Line<'_>> {
    let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
    text.split(|&byte| byte == b'\n').flat_map(|line| {
        let line = before(line, b'#').trim_ascii();
        let mut words = line
            .split(u8::is_ascii_whitespace)
            .filter(|word| !word.is_empty());
        let is_include = words.next() == Some(b"include");
        // A directory may be followed by a library type, as in "/usr/lib=libc6".
        let directory = line
            .starts_with(b"/")
            .then(|| Line::Directory(as_path(before(line, b'=').trim_ascii())));
        words
            .take_while(move |_| is_include)
            .map(|word| Line::Include(as_path(word)))
            .chain(directory)
    })
}

fn before(text: &[u8], end: u8) -> &[u8] {
    text.split(|&byte| byte == end).next().unwrap_or_default()
}

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

impl Reader<'_> {
    fn include(&mut self, file: &Path, depth: usize) {
        if depth > MAX_DEPTH || self.seen.len() >= MAX_FILES {
            return self.warnings.add(format!(
                "update-ldcache: skipped {file:?}: there are too many includes"
            ));
        }
        if !self.seen.insert(file.to_owned()) {
            return;
        }
        let text = match self.root.read(file, self.bytes_left) {
            Ok(text) => text,
            Err(error) if is_absent(&error) && depth == 0 => {
                self.conf.main_file_is_missing = true;
                DEFAULT_CONTENT.to_vec()
            }
            Err(error) => {
                if !is_absent(&error) {
                    self.warnings
                        .add(format!("update-ldcache: skipped {file:?}: {error}"));
                }
                Vec::new()
            }
        };
        self.bytes_left = self.bytes_left.saturating_sub(text.len());
        for line in lines(&text) {
            match line {
                Line::Directory(directory) => {
                    self.conf.directories.push(directory.components().collect())
                }
                Line::Include(pattern) => {
                    for included in self.expand(&file.with_file_name("").join(pattern)) {
                        self.include(&included, depth + 1);
                    }
                }
            }
        }
        if file == Path::new(FOLDERS_FILE) {
            self.conf.folders_at = Some(self.conf.directories.len());
        }
    }

    /// The paths that match, in order, with [`FOLDERS_FILE`] among them even before it exists.
    fn expand(&mut self, pattern: &Path) -> Vec<PathBuf> {
        if pattern.as_os_str().len() >= nix::libc::PATH_MAX as usize {
            return Vec::new();
        }
        let mut paths = vec![PathBuf::new()];
        for part in pattern {
            if self.root.spend(paths.len()).is_err() {
                return Vec::new();
            }
            match part
                .to_str()
                .filter(|part| part.contains(['*', '?', '[']))
                .and_then(compile)
            {
                Some(wildcard) => {
                    paths = paths
                        .iter()
                        .flat_map(|path| self.matches(path, &wildcard))
                        .take(MAX_FILES + 1)
                        .collect();
                    if paths.len() > MAX_FILES {
                        self.warnings.add(format!(
                            "update-ldcache: skipped {pattern:?}: it matches too many files"
                        ));
                        return Vec::new();
                    }
                }
                None => paths.iter_mut().for_each(|path| path.push(part)),
            }
        }
        let whole = pattern.to_str().and_then(compile);
        if whole.is_some_and(|whole| whole.matches_with(FOLDERS_FILE, LIKE_THE_SHELL)) {
            paths.push(FOLDERS_FILE.into());
        }
        paths.sort_unstable_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
        paths
    }

    fn matches(&self, directory: &Path, wildcard: &Pattern) -> Vec<PathBuf> {
        let wanted =
            |name: &[u8]| wildcard.matches_with(&String::from_utf8_lossy(name), LIKE_THE_SHELL);
        let entries = self
            .root
            .open_directory(directory)
            .and_then(|opened| self.root.list(&opened, wanted));
        entries
            .into_iter()
            .flatten()
            .take(MAX_FILES + 1)
            .map(|(name, _)| directory.join(name))
            .collect()
    }
}

/// To ldconfig `**` is `*`. The library would take it for any number of directories.
fn compile(pattern: &str) -> Option<Pattern> {
    let mut characters: Vec<char> = pattern.chars().collect();
    characters.dedup_by(|a, b| *a == '*' && *b == '*');
    Pattern::new(&String::from_iter(characters)).ok()
}

/// Without blanks and repeats.
pub fn one_a_line<'a>(paths: impl Iterator<Item = &'a Path>) -> Vec<u8> {
    let mut seen = HashSet::new();
    let paths = paths.filter(|path| !path.as_os_str().is_empty() && seen.insert(*path));
    paths
        .flat_map(|path| [path.as_os_str().as_bytes(), b"\n"])
        .flatten()
        .copied()
        .collect()
}
