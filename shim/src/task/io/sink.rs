//! What output is written to.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;

pub enum Sink {
    Pipe {
        writer: pipe::Sender,
        /// Our own reader of a FIFO: while containerd is down, writes wait and do not fail.
        reader: Option<File>,
    },
    File(tokio::fs::File),
    Discard,
}

impl Sink {
    pub fn pipe(writer: OwnedFd) -> Result<Self> {
        Ok(Self::Pipe {
            writer: pipe::Sender::from_owned_fd(writer)?,
            reader: None,
        })
    }

    /// A FIFO, or a file to append to. Blocks.
    pub fn existing(path: &Path) -> Result<Self> {
        let open = || -> io::Result<Self> {
            if !path.metadata()?.file_type().is_fifo() {
                return Ok(Self::File(File::options().append(true).open(path)?.into()));
            }
            let reader = Some(open_reader(path)?);
            Ok(Self::Pipe {
                writer: pipe::OpenOptions::new().open_sender(path)?,
                reader,
            })
        };
        open().with_context(|| format!("open {path:?} for output"))
    }

    /// Blocks.
    pub fn log_file(path: &Path) -> Result<Self> {
        let create = || {
            DirBuilder::new()
                .recursive(true)
                .mode(0o755)
                .create(path.parent().unwrap_or(path))?;
            let mut options = File::options();
            options
                .append(true)
                .create_new(true)
                .mode(0o644)
                .open(path)
                .map(drop)
        };
        match create() {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                Err(error).with_context(|| format!("create the log file {path:?}"))
            }
            _ => Self::existing(path),
        }
    }

    pub async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Pipe { writer, .. } => writer.write_all(bytes).await,
            Self::File(file) => {
                file.write_all(bytes).await?;
                file.flush().await
            }
            Self::Discard => Ok(()),
        }
    }

    /// A FIFO loses its contents when its last holder closes it, so the output of a process that
    /// exits while containerd is down is held until a reader comes.
    pub async fn close(self) {
        let Self::Pipe {
            writer,
            reader: Some(reader),
        } = self
        else {
            return;
        };
        drop(reader);
        if !status(&writer).contains(PollFlags::ERR) {
            return;
        }
        let fifo = Arc::new(Unread {
            writer,
            own_reader: OnceLock::new(),
        });
        let _end_the_wait = GiveUp(fifo.clone());
        // Opening for writing is the one call that waits for a reader.
        let wait = move || File::options().write(true).open(fifo.path());
        let _ = tokio::task::spawn_blocking(wait).await;
    }
}

/// `OUT` if there is room, `ERR` if there is no reader.
pub fn status(writer: &pipe::Sender) -> PollFlags {
    let mut fds = [PollFd::new(writer, PollFlags::OUT)];
    poll(&mut fds, Some(&Timespec::default())).map_or(PollFlags::OUT, |_| fds[0].revents())
}

fn open_reader(fifo: impl AsRef<Path>) -> io::Result<File> {
    File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(fifo)
}

struct Unread {
    writer: pipe::Sender,
    own_reader: OnceLock<io::Result<File>>,
}

impl Unread {
    /// Valid even if the FIFO has been unlinked.
    fn path(&self) -> String {
        format!("/proc/self/fd/{}", self.writer.as_raw_fd())
    }
}

/// Frees the waiting thread by being its reader.
struct GiveUp(Arc<Unread>);

impl Drop for GiveUp {
    fn drop(&mut self) {
        self.0.own_reader.get_or_init(|| open_reader(self.0.path()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use nix::sys::stat::Mode;

    #[tokio::test]
    async fn output_waits_for_a_reader_that_comes_late() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("fifo");
        nix::unistd::mkfifo(&path, Mode::S_IRWXU).unwrap();
        let mut sink = Sink::existing(&path).unwrap();
        sink.write(b"last words").await.unwrap();
        let mut closing = Box::pin(sink.close());
        assert!(futures::poll!(&mut closing).is_pending());

        let (read, ()) = tokio::join!(tokio::fs::read(&path), closing);
        assert_eq!(read.unwrap(), b"last words");
    }
}
