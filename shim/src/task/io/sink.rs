//! What output is written to.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result};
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

    /// The FIFO, if this is one, without our own reader.
    pub fn into_fifo(self) -> Option<pipe::Sender> {
        match self {
            Self::Pipe { writer, reader } => reader.map(|_| writer),
            _ => None,
        }
    }
}

fn open_reader(fifo: impl AsRef<Path>) -> io::Result<File> {
    File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(fifo)
}
