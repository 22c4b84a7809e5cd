//! The one way into a container's root.
//!
//! Paths are resolved inside the root, so an image's links and `..` cannot lead out of it, and
//! every action is taken on the descriptor that came back, so a changing tree cannot redirect it.

mod volumes;
mod write;

use std::cell::{Cell, RefCell};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use nix::dir::{Dir, Type};
use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, open, openat, readlinkat};
use nix::libc;
use nix::sys::stat::{FileStat, Mode, fstat, fstatat};

use self::volumes::Volumes;
pub use self::write::Kind;

/// Look-ups and directory entries that one pass may spend. The largest images need a tenth.
const MAX_VISITS: usize = 250_000;
/// The kernel gives up on a `..` whenever anything on the host is mounted or renamed meanwhile.
/// `pathrs` tries 128 times for each of these.
const MAX_ATTEMPTS: usize = 1000;
const HANDLE: OFlag = OFlag::O_PATH
    .union(OFlag::O_NOFOLLOW)
    .union(OFlag::O_CLOEXEC);

pub struct Root {
    root: pathrs::Root,
    /// The host's `/proc/self/fd`, through which a checked handle is opened.
    descriptors: OwnedFd,
    visits: Cell<usize>,
    /// Mounts and links come in runs that share a directory.
    last_directory: RefCell<Option<(PathBuf, Rc<OwnedFd>)>>,
    /// See [`Root::protect`].
    volumes: Volumes,
    own_identity: Identity,
}

/// Something in the root that is pinned and examined, but not opened.
pub struct Handle {
    pub fd: OwnedFd,
    pub stat: FileStat,
}

/// Device and inode number.
pub type Identity = (u64, u64);

impl Handle {
    pub fn new(fd: OwnedFd) -> io::Result<Self> {
        Ok(Self {
            stat: fstat(&fd)?,
            fd,
        })
    }

    /// The entry `name` of this directory; a link is not followed.
    pub fn child(&self, name: &OsStr) -> io::Result<Self> {
        Self::new(openat(&self.fd, name, HANDLE, Mode::empty())?)
    }

    /// The text of the link `name` in this directory.
    pub fn link_target(&self, name: &OsStr) -> io::Result<OsString> {
        Ok(readlinkat(&self.fd, name)?)
    }

    /// Has another thread look these entries up, so that the kernel knows them when we open them.
    /// In a new overlay the first look-up is half of the cost. A failure loses only that gain.
    pub fn look_ahead(&self, names: Vec<Vec<u8>>) -> io::Result<()> {
        let directory = self.fd.try_clone()?;
        let look_up = move || {
            for name in names {
                let _ = fstatat(&directory, &*name, AtFlags::AT_SYMLINK_NOFOLLOW);
            }
        };
        std::thread::Builder::new().spawn(look_up).map(drop)
    }

    pub fn identity(&self) -> Identity {
        (self.stat.st_dev, self.stat.st_ino)
    }

    pub fn is(&self, file_type: libc::mode_t) -> bool {
        self.stat.st_mode & libc::S_IFMT == file_type
    }
}

impl Root {
    pub fn open(path: &Path) -> io::Result<Self> {
        let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        let root = Handle::new(open(path, flags, Mode::empty())?)?;
        Ok(Self {
            own_identity: root.identity(),
            root: pathrs::Root::from_fd(root.fd),
            descriptors: open("/proc/self/fd", flags, Mode::empty())?,
            visits: Cell::new(0),
            last_directory: RefCell::new(None),
            volumes: Volumes::default(),
        })
    }

    /// Counts work that the image asks for. Once the limit is passed, every call fails.
    pub fn spend(&self, visits: usize) -> io::Result<()> {
        self.visits.set(self.visits.get() + visits);
        if self.visits.get() > MAX_VISITS {
            return Err(io::Error::other(format!(
                "the image's library directories and linker configuration hold more than \
                 {MAX_VISITS} entries; list fewer directories in /etc/ld.so.conf"
            )));
        }
        Ok(())
    }

    fn reopen(&self, handle: &impl AsFd, flags: OFlag) -> io::Result<OwnedFd> {
        Ok(openat(
            &self.descriptors,
            &*number(handle),
            flags | OFlag::O_CLOEXEC,
            Mode::empty(),
        )?)
    }

    fn resolve(&self, path: &Path) -> io::Result<OwnedFd> {
        self.spend(1)?;
        let mut attempts = (0..MAX_ATTEMPTS).map(|_| self.root.resolve(path));
        let outcome = attempts.find(|it| !it.as_ref().is_err_and(|error| error.can_retry()));
        let found = outcome.ok_or(Errno::EAGAIN)?;
        found.map(Into::into).map_err(|error| match error.kind() {
            pathrs::error::ErrorKind::OsError(Some(code)) => io::Error::from_raw_os_error(code),
            _ => io::Error::other(error),
        })
    }

    pub fn find(&self, path: impl AsRef<Path>) -> io::Result<Handle> {
        Handle::new(self.resolve(path.as_ref())?)
    }

    pub fn has(&self, path: impl AsRef<Path>) -> bool {
        self.resolve(path.as_ref()).is_ok()
    }

    /// Identifies what a path leads to, if anything.
    pub fn identity(&self, path: impl AsRef<Path>) -> Option<Identity> {
        self.find(path).ok().as_ref().map(Handle::identity)
    }

    /// The path without links, as the container sees it.
    pub fn canonical(&self, path: &Path) -> io::Result<PathBuf> {
        self.path_of(&self.resolve(path)?)
    }

    fn path_of(&self, found: &OwnedFd) -> io::Result<PathBuf> {
        let on_host = PathBuf::from(readlinkat(&self.descriptors, &*number(found))?);
        let root = readlinkat(&self.descriptors, &*number(&self.root))?;
        Ok(Path::new("/").join(on_host.strip_prefix(root).map_err(io::Error::other)?))
    }

    /// Opens a regular file. Opening a device or a FIFO could act on the host, or never return.
    pub fn open_regular(&self, handle: &Handle) -> io::Result<File> {
        if !handle.is(libc::S_IFREG) {
            return Err(io::Error::new(
                ErrorKind::InvalidData,
                "it is not a regular file",
            ));
        }
        // O_NONBLOCK: another container may hold a lease on a file in a shared volume.
        Ok(self
            .reopen(&handle.fd, OFlag::O_RDONLY | OFlag::O_NONBLOCK)?
            .into())
    }

    pub fn read(&self, path: impl AsRef<Path>, limit: usize) -> io::Result<Vec<u8>> {
        let handle = self.find(path)?;
        let size = usize::try_from(handle.stat.st_size)
            .ok()
            .filter(|size| *size <= limit);
        let too_large = || {
            io::Error::new(
                ErrorKind::FileTooLarge,
                format!("it is over {limit} bytes long"),
            )
        };
        let mut content = vec![0; size.ok_or_else(too_large)?];
        self.open_regular(&handle)?.read_exact(&mut content)?;
        Ok(content)
    }

    /// Opens a directory for [`Root::list`].
    pub fn open_directory(&self, path: &Path) -> io::Result<Handle> {
        Handle::new(self.reopen(&self.resolve(path)?, OFlag::O_RDONLY | OFlag::O_DIRECTORY)?)
    }

    /// The entries of a directory whose names are wanted, in no order.
    pub fn list(
        &self,
        directory: &Handle,
        wanted: impl Fn(&[u8]) -> bool,
    ) -> io::Result<Vec<(OsString, Type)>> {
        let mut entries = Vec::new();
        for entry in Dir::from_fd(directory.fd.try_clone()?)? {
            self.spend(1)?;
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name != "." && name != ".." && wanted(name.as_bytes()) {
                let file_type = entry.file_type().or_else(|| type_by_stat(directory, name));
                entries.extend(file_type.map(|file_type| (name.to_owned(), file_type)));
            }
        }
        Ok(entries)
    }
}

fn number(fd: &impl AsFd) -> String {
    fd.as_fd().as_raw_fd().to_string()
}

/// For file systems whose listings carry no types.
fn type_by_stat(directory: &Handle, name: &OsStr) -> Option<Type> {
    match fstatat(&directory.fd, name, AtFlags::AT_SYMLINK_NOFOLLOW)
        .ok()?
        .st_mode
        & libc::S_IFMT
    {
        libc::S_IFREG => Some(Type::File),
        libc::S_IFLNK => Some(Type::Symlink),
        libc::S_IFDIR => Some(Type::Directory),
        libc::S_IFCHR => Some(Type::CharacterDevice),
        _ => None,
    }
}

/// Whether an error says only that the image has no such thing.
pub fn is_absent(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP | libc::ENAMETOOLONG)
    )
}
