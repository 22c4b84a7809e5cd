//! A process's terminal, whose master side runc sends over a socket.

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use containerd_shim::io::Pty;
use parking_lot::Mutex;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use rustix::termios::{Winsize, tcsetwinsize};
use std::sync::Arc;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, DuplexStream};
use tokio_util::sync::CancellationToken;

const RECEIVE_LIMIT: Duration = Duration::from_secs(30);
const SOCKET_NAME: &str = "pty.sock";

/// Not in the bundle, whose path can be too long for a socket.
pub struct ConsoleSocket {
    listener: UnixListener,
    directory: TempDir,
}

impl ConsoleSocket {
    pub fn bind() -> Result<Self> {
        let bind = || -> io::Result<Self> {
            let directory = TempDir::with_prefix_in("pty", crate::sys::run_directory()?)?;
            Ok(Self {
                listener: UnixListener::bind(directory.path().join(SOCKET_NAME))?,
                directory,
            })
        };
        bind().context("make a console socket")
    }

    pub fn path(&self) -> PathBuf {
        self.directory.path().join(SOCKET_NAME)
    }

    /// Call it after runc has finished. Blocks.
    pub fn receive(self) -> Result<Pty> {
        let receive = || -> Result<Pty> {
            self.listener.set_nonblocking(true)?;
            let (stream, _) = self.listener.accept()?;
            stream.set_read_timeout(Some(RECEIVE_LIMIT))?;
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let name = &mut [0; 256];
            recvmsg(
                &stream,
                &mut [IoSliceMut::new(name)],
                &mut control,
                RecvFlags::CMSG_CLOEXEC,
            )?;
            let master = control.drain().find_map(|message| match message {
                RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
                _ => None,
            });
            Ok(Pty::new(master.context("it sent no descriptor")?.into())?)
        };
        receive().context("receive the terminal from the runtime")
    }
}

/// The master closes when each of its users has seen the hang-up.
#[derive(Default)]
pub struct Terminal {
    master: Arc<Mutex<Option<Pty>>>,
    hung_up: CancellationToken,
}

impl Terminal {
    pub fn connect(&self, master: Pty) -> Screen {
        *self.master.lock() = Some(master.clone());
        let (held, hung_up) = (self.master.clone(), self.hung_up.clone());
        tokio::spawn(async move {
            hung_up.cancelled().await;
            held.lock().take();
        });
        Screen {
            master,
            hung_up: self.hung_up.clone(),
        }
    }

    pub fn hang_up(&self) {
        self.hung_up.cancel();
    }

    pub fn resize(&self, columns: u32, rows: u32) -> Result<()> {
        let Some(master) = &*self.master.lock() else {
            return Ok(());
        };
        let clamp = |length| u16::try_from(length).unwrap_or(u16::MAX);
        let size = Winsize {
            ws_row: clamp(rows),
            ws_col: clamp(columns),
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        tcsetwinsize(master, size).context("resize the terminal")
    }
}

pub struct Screen {
    master: Pty,
    hung_up: CancellationToken,
}

impl Screen {
    /// After the hang-up, reads what is there and then fails.
    pub async fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(read) = self
            .hung_up
            .run_until_cancelled(self.master.read(buffer))
            .await
        {
            return read;
        }
        tokio::task::consume_budget().await;
        Ok(rustix::io::read(&self.master, buffer)?)
    }

    /// The end of input hangs the terminal up, which is how a shell learns that its user is gone.
    pub fn keyboard(&self) -> DuplexStream {
        let (keyboard, mut keys) = tokio::io::duplex(libc::PIPE_BUF);
        let (mut master, hung_up) = (self.master.clone(), self.hung_up.clone());
        tokio::spawn(async move {
            hung_up
                .run_until_cancelled(tokio::io::copy(&mut keys, &mut master))
                .await;
            hung_up.cancel();
        });
        keyboard
    }
}
