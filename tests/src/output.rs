use std::os::unix::process::ExitStatusExt;

/// How a command or a container ended.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Output {
    /// The exit code, or 128 plus the signal.
    pub status: u32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn new(status: u32, stdout: &[u8], stderr: &[u8]) -> Self {
        Self {
            status,
            stdout: String::from_utf8_lossy(stdout).into_owned(),
            stderr: String::from_utf8_lossy(stderr).into_owned(),
        }
    }

    /// Asserts success and gives the standard output.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.status, 0, "{self:#?}");
        self.stdout
    }

    /// Asserts failure and gives the standard error.
    #[track_caller]
    pub fn failure(self) -> String {
        assert_ne!(self.status, 0, "{self:#?}");
        self.stderr
    }
}

impl From<std::process::Output> for Output {
    fn from(output: std::process::Output) -> Self {
        let signal = output.status.signal().unwrap_or_default();
        let status = output.status.code().unwrap_or(128 + signal);
        Self::new(status.cast_unsigned(), &output.stdout, &output.stderr)
    }
}
