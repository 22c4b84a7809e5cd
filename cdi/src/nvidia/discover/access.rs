//! What discovery may do to the machine, and for how long.

use std::io;
use std::process::{Command, Output};
use std::time::{Duration, Instant};

/// Runs a program with its output captured, and kills it when the time is up.
pub type Run<'a> = &'a dyn Fn(Command, Duration) -> io::Result<Output>;

/// For the lock and all programs together. The kubelet gives a container's start two minutes.
const TIME_LIMIT: Duration = Duration::from_secs(45);
/// One program that hangs leaves time for the rest.
const PROGRAM_LIMIT: Duration = Duration::from_secs(35);

#[derive(Clone, Copy)]
pub struct Access<'a> {
    run: Run<'a>,
    cancelled: &'a dyn Fn() -> bool,
    deadline: Instant,
    pub(crate) may_change: bool,
}

impl<'a> Access<'a> {
    /// May load `nvidia-uvm`, make device nodes and write files. The time limit starts now.
    pub fn full(run: Run<'a>) -> Self {
        Self {
            run,
            cancelled: &|| false,
            deadline: Instant::now() + TIME_LIMIT,
            may_change: true,
        }
    }

    /// Asks the driver, and only predicts what full access would change.
    pub fn read_only(run: Run<'a>) -> Self {
        Self {
            may_change: false,
            ..Self::full(run)
        }
    }

    /// Gives up once `cancelled` is true. `run` must then stop its program too.
    pub fn until(self, cancelled: &'a dyn Fn() -> bool) -> Self {
        Self { cancelled, ..self }
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        (self.cancelled)()
    }

    /// Fails if the work must stop.
    pub(crate) fn time_left(&self) -> io::Result<Duration> {
        if self.is_cancelled() {
            return Err(io::Error::other("the create was cancelled"));
        }
        let left = self.deadline.checked_duration_since(Instant::now());
        left.ok_or_else(|| io::Error::other(format!("no result within {TIME_LIMIT:?}")))
    }

    pub(crate) fn output(&self, mut command: Command) -> io::Result<Output> {
        command.current_dir("/");
        (self.run)(command, self.time_left()?.min(PROGRAM_LIMIT))
    }
}

/// The exit status and what a failed program printed, on one line.
pub(crate) fn complaint(output: &Output) -> String {
    const MAX_CHARACTERS: usize = 4000;
    let streams = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    let words = Vec::from_iter(streams.iter().flat_map(|it| it.split_whitespace()));
    format!(
        "{}: {}",
        output.status,
        hooks::keep_ends(&words.join(" "), MAX_CHARACTERS)
    )
}
