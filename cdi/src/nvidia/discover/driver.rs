//! Finds the folders of the driver whose version the kernel module has.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use hooks::formats::{NATIVE_FLAGS, ldcache};
use indexmap::IndexSet;

use super::Failure;
use super::kernel::is_version;
use super::options::{Options, program_folders};
use super::tree::{Item, Tree};
use crate::error::listed;
use crate::files::{self, STANDARD_PATH};
use crate::nvidia::presence::MOKKA;

/// The GPU Operator's driver container, the host, and GKE's folder as the host and a pod see it.
pub(crate) const ROOTS: [&str; 4] = [
    "/run/nvidia/driver",
    "/",
    "/home/kubernetes/bin/nvidia",
    "/usr/local/nvidia",
];
/// Talos's, Arch's, Bottlerocket's and NixOS's folders, which may be in no linker cache.
const RARE_FOLDERS: [&str; 5] = [
    "/usr/local/lib",
    "/usr/local/glibc/usr/lib",
    "/usr/lib",
    "/usr/lib/nvidia/tesla",
    "/run/opengl-driver/lib",
];
/// Every driver has at least one of these.
const LANDMARKS: [&str; 2] = ["libnvidia-ml.so.", "libcuda.so."];

pub(crate) struct Driver {
    pub tree: Tree,
    pub version: String,
    /// Where libraries are looked for.
    pub search_path: Vec<PathBuf>,
    /// The folders that hold libraries of this version.
    pub folders: Vec<Item>,
    /// The folder whose `dev` has the device nodes.
    pub dev_root: PathBuf,
    nvml: Option<Item>,
}

impl Driver {
    /// Without the version of a `module`, that of the first driver found counts.
    pub fn locate(options: &Options, module: Option<&str>) -> Result<Self, Failure> {
        let roots = match &options.driver_root {
            Some(root) => vec![root.clone()],
            None => ROOTS.map(PathBuf::from).into(),
        };
        // Mokka links the Operator's place to its own tree.
        let is_mokka = |root: &PathBuf| {
            let real = root.canonicalize().unwrap_or_default();
            options.driver_root.is_none() && real.starts_with(options.on_machine(MOKKA))
        };
        let on_machine = roots.iter().map(|root| options.on_machine(root));
        let mut others = Vec::new();
        for root in on_machine.filter(|it| it.is_dir() && !is_mokka(it)) {
            let tree = Tree::open(root.clone()).map_err(|error| {
                let root = root.display();
                Failure::Unrecognised(format!("cannot open {root}, or /proc/self/fd: {error}"))
            })?;
            let found = search_paths(&tree, options).find_map(|search_path| {
                let libraries =
                    tree.libraries(&search_path, &LANDMARKS.map(|it| [it, "*"].concat()));
                let version = choose_version(&tree, &libraries, module);
                others.extend(libraries);
                Some((version?, search_path))
            });
            if let Some((version, search_path)) = found {
                return Ok(Self::new(tree, version, search_path, options));
            }
        }
        let other = others
            .iter()
            .find_map(|it| Some((it, version_of(it.name())?)));
        Err(match module.zip(other) {
            Some((module, (library, version))) => Failure::Broken(format!(
                "the NVIDIA kernel module has version {module}, but the libraries have version \
                 {version} ({}); reboot, or reload the module",
                library.on_host.display()
            )),
            None => Failure::Unrecognised(format!(
                "found no libnvidia-ml.so.{} under {}; install the NVIDIA driver's libraries, or \
                 set driver-root",
                module.unwrap_or("*"),
                listed(roots.iter().map(|root| root.display()), ROOTS.len())
            )),
        })
    }

    fn new(tree: Tree, version: String, search_path: Vec<PathBuf>, options: &Options) -> Self {
        let libraries = tree.libraries(&search_path, &[format!("lib*.so.{version}")]);
        let folders = libraries.iter().filter_map(|it| tree.resolved(it.folder()));
        let folders = IndexSet::<_>::from_iter(folders).into_iter().collect();
        let dev_root = match &options.dev_root {
            Some(root) => options.on_machine(root),
            None if tree.path.join("dev/nvidiactl").exists() => tree.path.clone(),
            None => options.machine.clone(),
        };
        Self {
            nvml: (libraries.into_iter()).find(|it| it.name().starts_with(LANDMARKS[0])),
            tree,
            version,
            search_path,
            folders,
            dev_root,
        }
    }

    pub fn program(&self, name: &str) -> Option<Item> {
        let runnable = |path: PathBuf| {
            let is_executable =
                |it: &Item| it.on_host.metadata().is_ok_and(|it| it.mode() & 0o111 != 0);
            self.tree.file(path).filter(is_executable)
        };
        let beside_libraries = self.folders.iter().map(|it| it.folder().join("bin"));
        let mut folders = program_folders().chain(beside_libraries);
        let mut program = folders.find_map(|folder| runnable(folder.join(name)))?;
        // No image has any other folder on its `PATH`.
        if !env::split_paths(STANDARD_PATH).any(|it| it == program.folder()) {
            program.in_container = Path::new("/usr/bin").join(name);
        }
        Some(program)
    }

    /// Runs on the host's C library, with this driver's NVML wherever that lies.
    pub fn command(&self, program: &Item) -> Command {
        let mut command = Command::new(&program.on_host);
        command.env("LC_ALL", "C");
        command.envs(self.nvml.iter().map(|nvml| ("LD_PRELOAD", &nvml.on_host)));
        command
    }
}

/// The lists of folders to try in turn. The first is the one that the toolkit searches.
fn search_paths<'a>(tree: &'a Tree, options: &Options) -> impl Iterator<Item = Vec<PathBuf>> + 'a {
    let given = options.list("LIBRARY_SEARCH_PATHS").map(Path::new);
    let inside = |path: &Path| {
        let on_host = options.on_machine(path);
        Path::new("/").join(on_host.strip_prefix(&tree.path).unwrap_or(path))
    };
    let given = Vec::from_iter(given.map(inside));
    let mut usual = Vec::from(["/", "/usr/lib64", "/lib64"].map(PathBuf::from));
    for base in ["/usr/lib", "/lib"] {
        let folder = Path::new(base).join(format!("{}-linux-gnu", env::consts::ARCH));
        usual.extend([folder.join("nvidia/current"), folder]);
    }
    let (first, count) = if given.is_empty() {
        (usual, 2)
    } else {
        (given, 1)
    };
    let rare = std::iter::once_with(move || {
        let mut folders = cached_folders(tree);
        folders.extend(RARE_FOLDERS.map(PathBuf::from));
        folders
    });
    let without_repeats = move |folders: Vec<PathBuf>| {
        let real = folders.iter().filter_map(|it| tree.resolved(it));
        Vec::from_iter(IndexSet::<_>::from_iter(real.map(|it| it.in_container)))
    };
    [first]
        .into_iter()
        .chain(rare)
        .take(count)
        .map(without_repeats)
}

/// The folders in which the tree's linker cache has NVIDIA's libraries.
fn cached_folders(tree: &Tree) -> Vec<PathBuf> {
    let cache = tree.file("/etc/ld.so.cache");
    let cache = cache
        .and_then(|it| files::read(&it.on_host).ok())
        .unwrap_or_default();
    let mut entries = ldcache::parse(&cache).unwrap_or_default();
    entries.retain(|it| it.flags == NATIVE_FLAGS && it.soname.starts_with(b"libnvidia-"));
    Vec::from_iter(
        entries
            .iter()
            .map(|it| OsStr::from_bytes(it.directory).into()),
    )
}

/// Where several are installed and no module is loaded, the link to NVML tells which is meant.
fn choose_version(tree: &Tree, libraries: &[Item], module: Option<&str>) -> Option<String> {
    let links = libraries
        .iter()
        .map(|it| it.folder().join("libnvidia-ml.so.1"));
    let linked = Vec::from_iter(links.filter_map(|link| tree.resolved(link)));
    // NVML goes first: CUDA's compatibility package has a `libcuda` of another version.
    let libraries = linked.iter().chain(libraries.iter().rev());
    let mut versions = libraries.filter_map(|it| version_of(it.name()));
    let chosen = versions.find(|version| module.is_none_or(|module| module == *version));
    chosen.map(Into::into)
}

/// The driver's version, if the file is one of the libraries that tell it.
pub(crate) fn version_of(file_name: &str) -> Option<&str> {
    let suffix = LANDMARKS.iter().find_map(|it| file_name.strip_prefix(it));
    suffix.filter(|it| is_version(it))
}
