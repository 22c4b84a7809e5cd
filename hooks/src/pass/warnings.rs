//! The way back from the pass to the shim's log. runc discards a successful hook's output.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// One warning a line, in the bundle.
pub const WARNINGS_FILE: &str = "hook-warnings";
/// Begins the warning that says why the pass failed.
pub const FAILURE_PREFIX: &str = "the hook pass failed: ";
const MAX_WARNINGS: usize = 32;
const MAX_CHARACTERS: usize = 500;
const MAX_FILE_SIZE: u64 = 64 << 10;

#[derive(Debug, Default)]
pub struct Warnings {
    lines: Vec<String>,
    left_out: usize,
}

/// Cuts the middle out of a text that has more than `limit` characters. A message names its object
/// at the start, and its cause at the end.
pub fn keep_ends(text: &str, limit: usize) -> String {
    const GAP: &str = " [...] ";
    let (length, each) = (text.chars().count(), limit.saturating_sub(GAP.len()) / 2);
    if length <= limit {
        return text.into();
    }
    let (start, end) = (text.chars().take(each), text.chars().skip(length - each));
    start.chain(GAP.chars()).chain(end).collect()
}

impl Warnings {
    pub fn add(&mut self, warning: impl AsRef<str>) {
        if self.lines.len() == MAX_WARNINGS {
            self.left_out += 1;
            return;
        }
        // The text may quote the image, which must not be able to forge a line of the log.
        let printable = |character: char| {
            if character.is_control() {
                ' '
            } else {
                character
            }
        };
        let line = keep_ends(warning.as_ref(), MAX_CHARACTERS);
        self.lines.push(line.chars().map(printable).collect());
    }

    /// crun discards a failing hook's output too.
    pub fn add_failure(&mut self, failure: String) {
        self.lines.truncate(MAX_WARNINGS - 1);
        self.add(format!("{FAILURE_PREFIX}{failure}"));
    }

    pub fn save(mut self, bundle: &Path) -> io::Result<()> {
        if self.lines.is_empty() {
            return Ok(());
        }
        if self.left_out > 0 {
            self.lines
                .push(format!("{} more warnings are left out", self.left_out));
        }
        let mut file = File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(bundle.join(WARNINGS_FILE))?;
        file.write_all((self.lines.join("\n") + "\n").as_bytes())
    }
}

/// Returns what the pass had to say about the container of this bundle, once.
pub fn take_warnings(bundle: &Path) -> Vec<String> {
    let path = bundle.join(WARNINGS_FILE);
    let mut text = Vec::new();
    let read = File::open(&path).and_then(|file| file.take(MAX_FILE_SIZE).read_to_end(&mut text));
    match read.and_then(|_| fs::remove_file(&path)) {
        Ok(()) => String::from_utf8_lossy(&text)
            .lines()
            .map(str::to_owned)
            .collect(),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        Err(error) => vec![format!(
            "cannot take the hook pass's warnings from {path:?}: {error}"
        )],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_failure_keeps_its_cause() {
        let mut warnings = Warnings::default();
        warnings.add_failure(format!(
            "cannot link {}: Read-only file system",
            "/é".repeat(900)
        ));
        let line = &warnings.lines[0];
        assert!(line.starts_with(FAILURE_PREFIX) && line.ends_with(": Read-only file system"));
    }

    #[test]
    fn warnings_are_bounded_single_lines_and_taken_once() {
        let bundle = tempfile::tempdir().unwrap();
        let mut warnings = Warnings::default();
        for _ in 0..100 {
            warnings.add("forged\nline".repeat(1000));
        }
        warnings.save(bundle.path()).unwrap();
        let taken = take_warnings(bundle.path());
        assert_eq!(taken.len(), MAX_WARNINGS + 1);
        assert!(taken.iter().all(|line| line.len() <= MAX_CHARACTERS));
        assert_eq!(taken[MAX_WARNINGS], "68 more warnings are left out");
        assert!(take_warnings(bundle.path()).is_empty());
    }
}
