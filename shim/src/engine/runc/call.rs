//! One run of the runtime, and why it failed.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::Command;

use anyhow::{Error, Result, anyhow, bail};
use serde::Deserialize;
use serde_json::Deserializer;

use crate::sys::caller::Caller;
use crate::sys::{self, program};
use crate::task::io::ChildStreams;

pub struct Call<'a> {
    pub command: Command,
    id: &'a str,
    report: Report,
}

struct Report {
    program: String,
    verb: &'static str,
    /// In memory and for this call alone, so that calls neither swap errors nor fill the bundle.
    log: File,
}

impl<'a> Call<'a> {
    /// `command` has the options that come before the verb.
    pub fn new(mut command: Command, verb: &'static str, id: &'a str) -> Result<Self> {
        let log = program::memory_file(&[])?;
        command.arg("--log").arg(sys::path_of(log.as_fd()));
        command.args(["--log-format", "json", verb]);
        let program = command.get_program().display().to_string();
        let report = Report { program, verb, log };
        Ok(Self {
            command,
            id,
            report,
        })
    }

    pub fn flag(mut self, name: &str, set: bool) -> Self {
        self.command.args(set.then_some(name));
        self
    }

    /// Leaves the option out if its value is empty.
    pub fn value(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        if !value.as_ref().is_empty() {
            self.command.arg(name).arg(value);
        }
        self
    }

    pub fn run(self, caller: &Caller) -> Result<()> {
        self.output(&[], caller).map(drop)
    }

    pub fn output(self, after_id: &[&str], caller: &Caller) -> Result<Vec<u8>> {
        let Self {
            mut command,
            id,
            report,
        } = self;
        command.arg(id).args(after_id);
        let output = program::output(command, caller).map_err(|error| report.not_run(error))?;
        let status = output.status.code().unwrap_or(1).cast_unsigned();
        report.check(status, || output.stderr)?;
        Ok(output.stdout)
    }

    /// For the verbs that leave a process behind, which inherits the runtime's streams.
    pub fn launch(self, pid_file: &Path, streams: ChildStreams, caller: &Caller) -> Result<()> {
        let call = self.value("--pid-file", pid_file);
        let Self {
            mut command,
            id,
            report,
        } = call.value("--console-socket", &streams.console_socket);
        command.arg(id);
        let stderr = streams.attach(&mut command);
        let status = program::run(command, caller).map_err(|error| report.not_run(error))?;
        report.check(status, || stderr.read())
    }
}

impl Report {
    fn not_run(&self, error: io::Error) -> Error {
        let Self { program, verb, .. } = self;
        anyhow!("OCI runtime {verb} failed: run {program:?}: {error}")
    }

    fn check(self, status: u32, stderr: impl FnOnce() -> Vec<u8>) -> Result<()> {
        let Self { program, verb, log } = self;
        if status == 0 {
            return Ok(());
        }
        let cause = last_error(&program::contents(log)?).unwrap_or_else(|| {
            let stderr = stderr();
            let stderr = String::from_utf8_lossy(&stderr);
            format!("{program:?} ended with exit status {status} {stderr}")
        });
        bail!("OCI runtime {verb} failed: {}", cause.trim())
    }
}

fn last_error(log: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct Line {
        level: String,
        msg: String,
    }
    // An entry begins a line. crun's go on over several, and a wrapper may write anything between.
    let starts = std::iter::once(0).chain(memchr::memchr_iter(b'\n', log).map(|end| end + 1));
    starts
        .filter_map(|start| Line::deserialize(&mut Deserializer::from_slice(&log[start..])).ok())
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
        assert_eq!(last_error(log).as_deref(), Some("second"));
    }

    #[test]
    fn reads_an_entry_of_several_lines() {
        let log = b"{\n  \"msg\": \"from crun\",\n  \"level\": \"error\"\n}\n";
        assert_eq!(last_error(log).as_deref(), Some("from crun"));
    }
}
