//! Finds out why a runc call failed.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use anyhow::{Error, Result, anyhow, bail};
use serde::Deserialize;
use serde_json::Deserializer;

use super::Runc;

/// Where the bundle's log ended before a call, so that an older error is not blamed.
pub struct LogMark<'a> {
    runc: &'a Runc,
    verb: &'static str,
    offset: u64,
}

impl<'a> LogMark<'a> {
    pub fn new(runc: &'a Runc, verb: &'static str) -> Self {
        let offset = runc.bundle.runc_log().metadata().map_or(0, |log| log.len());
        Self { runc, verb, offset }
    }

    pub fn not_run(&self, error: io::Error) -> Error {
        anyhow!(
            "OCI runtime {} failed: run {:?}: {error}",
            self.verb,
            self.runc.program()
        )
    }

    pub fn check(&self, status: u32, stderr: impl FnOnce() -> Vec<u8>) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let cause = self.logged_error().unwrap_or_else(|| {
            let (program, stderr) = (self.runc.program(), stderr());
            let stderr = String::from_utf8_lossy(&stderr);
            format!("{program:?} ended with exit status {status} {stderr}")
        });
        bail!("OCI runtime {} failed: {}", self.verb, cause.trim())
    }

    fn logged_error(&self) -> Option<String> {
        let mut log = File::open(self.runc.bundle.runc_log()).ok()?;
        log.seek(SeekFrom::Start(self.offset)).ok()?;
        last_error(log)
    }
}

fn last_error(mut log: impl Read) -> Option<String> {
    #[derive(Deserialize)]
    struct Line {
        level: String,
        msg: String,
    }
    let mut bytes = Vec::new();
    log.read_to_end(&mut bytes).ok()?;
    // An entry begins a line. crun's go on over several, and a wrapper may write anything between.
    let line_ends = bytes.iter().enumerate().filter(|&(_, &byte)| byte == b'\n');
    (std::iter::once(0).chain(line_ends.map(|(end, _)| end + 1)))
        .filter_map(|start| Line::deserialize(&mut Deserializer::from_slice(&bytes[start..])).ok())
        .filter(|line| matches!(line.level.as_str(), "error" | "fatal"))
        .map(|line| line.msg)
        .next_back()
}

/// Runtimes have no error codes, only wording.
pub fn says_any(error: &Error, phrases: &[&str]) -> bool {
    let message = error.to_string().to_lowercase();
    phrases.iter().any(|phrase| message.contains(phrase))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_the_last_error_and_skips_noise() {
        let log = b"{\"level\":\"error\",\"msg\":\"first\"}\n\xff not json\n\
            {\"level\":\"error\",\"msg\":\"second\"}\n{\"level\":\"warning\",\"msg\":\"third\"}";
        assert_eq!(last_error(&log[..]).as_deref(), Some("second"));
    }

    #[test]
    fn reads_an_entry_of_several_lines() {
        let log = b"{\n  \"msg\": \"from crun\",\n  \"level\": \"error\"\n}\n";
        assert_eq!(last_error(&log[..]).as_deref(), Some("from crun"));
    }
}
