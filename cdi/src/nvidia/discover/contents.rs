//! The driver's files that every GPU container gets, and the hooks that go with them.

use std::env::consts::ARCH;
use std::path::{Path, PathBuf};

use indexmap::IndexSet;

use super::driver::Driver;
use super::kernel;
use super::options::{Options, under};
use super::tree::Item;
use crate::nvidia::hook::HOOK_PROGRAM;
use crate::spec::{ContainerEdits, Hook, Mount};

const PROGRAMS: [&str; 7] = [
    "nvidia-smi",
    "nvidia-debugdump",
    "nvidia-persistenced",
    "nvidia-cuda-mps-control",
    "nvidia-cuda-mps-server",
    "nvidia-imex",
    "nvidia-imex-ctl",
];
/// These have versions of their own.
const GRAPHICS_LIBRARIES: [&str; 3] = [
    "libnvidia-egl-gbm.so.*.*",
    "libnvidia-egl-wayland.so.*.*",
    "libnvidia-egl-wayland2.so.*.*",
];
/// For the feature `enable-explicit-driver-libraries`.
const EXPLICIT_LIBRARIES: [&str; 11] = [
    "libEGL.so",
    "libGL.so",
    "libGLESv1_CM.so",
    "libGLESv2.so",
    "libGLX.so",
    "libGLdispatch.so",
    "libOpenCL.so",
    "libOpenGL.so",
    "libnvidia-api.so",
    "libnvidia-egl-xcb.so",
    "libnvidia-egl-xlib.so",
];
const CONFIG_FOLDERS: [&str; 3] = ["/etc", "/usr/local/share", "/usr/share"];
const CONFIGS: [&str; 8] = [
    "glvnd/egl_vendor.d/10_nvidia.json",
    "egl/egl_external_platform.d/09_nvidia_wayland2.json",
    "egl/egl_external_platform.d/10_nvidia_wayland.json",
    "egl/egl_external_platform.d/15_nvidia_gbm.json",
    "nvidia/nvoptix.bin",
    "OpenCL/vendors/nvidia.icd",
    "X11/xorg.conf.d/10-nvidia.conf",
    "X11/xorg.conf.d/nvidia-drm-outputclass.conf",
];
/// The places of each daemon's socket.
pub(crate) const SOCKETS: [&[&str]; 3] = [
    &[
        "/run/nvidia-persistenced/socket",
        "/var/run/nvidia-persistenced/socket",
    ],
    &[
        "/run/nvidia-fabricmanager/socket",
        "/var/run/nvidia-fabricmanager/socket",
    ],
    &["/tmp/nvidia-mps"],
];

pub(super) fn edits(driver: &Driver, options: &Options) -> ContainerEdits {
    let (tree, version) = (&driver.tree, &driver.version);
    let folders = Vec::from_iter(driver.folders.iter().map(|it| it.in_container.clone()));
    let mut patterns = vec![format!("*.so.{version}"), "libnvidia-nvvm70.so.*".into()];
    if options.has_feature("enable-explicit-driver-libraries") {
        patterns.extend(EXPLICIT_LIBRARIES.map(String::from));
    }
    let with_vdpau = folders.iter().flat_map(|it| [it.clone(), it.join("vdpau")]);
    let libraries = tree.libraries(&Vec::from_iter(with_vdpau), &patterns);
    let mut graphics = tree.libraries(&driver.search_path, &GRAPHICS_LIBRARIES);
    graphics.extend(xorg_modules(driver));

    let mut files = [&*libraries, &graphics].concat();
    files.extend(PROGRAMS.iter().filter_map(|name| driver.program(name)));
    files.extend(firmware(driver, options));
    files.extend(configs(driver, options));
    files.sort_unstable();
    files.dedup_by(|a, b| a.in_container == b.in_container);
    let mut mounts = Vec::from_iter(files.iter().map(|it| mount(it, "ro")));
    mounts.extend(socket_mounts(driver, options));

    let graphics_links = libraries.iter().chain(&graphics);
    let graphics_links = graphics_links.filter_map(|it| graphics_link(it, version));
    let cached = IndexSet::<_>::from_iter(libraries.iter().map(|it| text(it.folder())));
    let hooks = [
        links_hook(graphics_links, options),
        links_hook(libraries.iter().flat_map(library_links), options),
        hook(
            "enable-cuda-compat",
            [format!("--host-driver-version={version}")],
            options,
        ),
        hook("update-ldcache", flagged("--folder", cached), options),
        hook("disable-device-node-modification", [], options),
        hook("update-application-profile", [], options),
    ];
    let folders = Vec::from_iter(folders.iter().map(|it| text(it))).join(":");
    ContainerEdits {
        env: vec![
            format!("NVIDIA_CTK_LIBCUDA_DIR={folders}"),
            "NVIDIA_VISIBLE_DEVICES=void".into(),
        ],
        hooks: hooks.into_iter().flatten().collect(),
        mounts,
        ..ContainerEdits::default()
    }
}

pub(crate) fn socket_mounts(driver: &Driver, options: &Options) -> Vec<Mount> {
    // Anybody may leave a link in `/tmp`, and containers may write to what is mounted here.
    let is_no_link = |it: &&&str| !under(&driver.tree.path, Path::new(it)).is_symlink();
    let first = |places: &&[&str]| {
        places
            .iter()
            .filter(is_no_link)
            .find_map(|it| driver.tree.file(it))
    };
    let wanted = |_: &Item| !options.has_feature("disable-ipc-discoverer");
    let sockets = SOCKETS.iter().filter_map(first).filter(wanted);
    sockets.map(|it| mount(&it, "noexec")).collect()
}

fn xorg_modules(driver: &Driver) -> Vec<Item> {
    let own = driver.folders.iter().map(|it| &it.in_container);
    let mut folders = Vec::from_iter(own.clone().map(|it| it.join("nvidia/xorg")));
    let shared = [
        "/usr/lib/xorg",
        "/usr/lib64/xorg",
        "/usr/X11R6/lib",
        "/usr/X11R6/lib64",
    ];
    for base in own
        .map(|it| it.join("xorg"))
        .chain(shared.map(PathBuf::from))
    {
        let kinds = [
            "drivers",
            "extensions",
            "updates/drivers",
            "updates/extensions",
        ];
        folders.extend(kinds.map(|kind| base.join("modules").join(kind)));
    }
    let names = [
        "nvidia_drv.so".into(),
        format!("libglxserver_nvidia.so.{}", driver.version),
    ];
    let first = |name: &String| {
        folders
            .iter()
            .find_map(|it| driver.tree.file(it.join(name)))
    };
    names.iter().filter_map(first).collect()
}

fn firmware(driver: &Driver, options: &Options) -> Vec<Item> {
    let setting = |path| kernel::text(&options.on_machine(path)).trim().to_owned();
    let release = setting("/proc/sys/kernel/osrelease");
    let mut folders = vec![PathBuf::from(setting(
        "/sys/module/firmware_class/parameters/path",
    ))];
    for base in ["/lib/firmware/updates", "/lib/firmware"].map(Path::new) {
        folders.extend([base.join(&release), base.into()]);
    }
    let folders = folders.iter().filter(|it| it.is_absolute());
    let folders = folders.map(|it| it.join("nvidia").join(&driver.version));
    let paths = folders.flat_map(|it| driver.tree.matches(&it, &["gsp*.bin"]));
    paths.filter_map(|path| driver.tree.file(path)).collect()
}

fn configs(driver: &Driver, options: &Options) -> Vec<Item> {
    let mut folders = Vec::from_iter(options.list("CONFIG_SEARCH_PATHS").map(Path::new));
    if folders.is_empty() {
        folders.extend(CONFIG_FOLDERS.map(Path::new));
    }
    let find = |folder: &Path, name: &str| driver.tree.file(Path::new("/").join(folder).join(name));
    let everywhere = |name| folders.iter().filter_map(move |folder| find(folder, name));
    let mut configs = Vec::from_iter(CONFIGS.into_iter().flat_map(everywhere));
    let vulkan = [
        "vulkan/icd.d/nvidia_icd.json",
        &format!("vulkan/icd.d/nvidia_icd.{ARCH}.json"),
        "vulkan/icd.d/nvidia_layers.json",
        "vulkan/implicit_layer.d/nvidia_layers.json",
    ];
    for name in vulkan {
        // GKE has these at the top of its folder. Vulkan's loader looks in `/etc` in every image.
        let mut folders = folders.iter().copied().chain([Path::new("/")]);
        let found = folders.find_map(|folder| find(folder, name));
        configs.extend(found.map(|item| Item {
            in_container: Path::new("/etc").join(name),
            ..item
        }));
    }
    configs
}

/// A link's target, and its path.
pub(super) type Link = (String, PathBuf);

fn graphics_link(library: &Item, version: &str) -> Option<Link> {
    let (target, link) = match library.name().strip_suffix(version)?.strip_suffix('.')? {
        "libnvidia-allocator.so" => ("../libnvidia-allocator.so.1", "gbm/nvidia-drm_gbm.so"),
        bare @ ("libnvidia-vulkan-producer.so" | "libglxserver_nvidia.so") => {
            (library.name(), bare)
        }
        _ => return None,
    };
    Some((target.into(), library.folder().join(link)))
}

/// The links that the host has for a library, and those that programs expect even if it has not.
fn library_links(library: &Item) -> Vec<Link> {
    let name = library.name();
    let Some((stem, _)) = name.split_once(".so.").filter(|(_, it)| it.contains('.')) else {
        return Vec::new();
    };
    let mut links = match stem {
        "libcuda" | "libnvidia-opticalflow" => vec![(format!("{stem}.so.1"), format!("{stem}.so"))],
        "libGLX_nvidia" => vec![(name.into(), "libGLX_indirect.so.0".into())],
        _ => Vec::new(),
    };
    if let Some(elf) = library.elf() {
        let soname = elf.soname.and_then(|it| String::from_utf8(it).ok());
        let soname = soname.unwrap_or(name.into());
        let bare = format!("{}.so", soname.split(".so").next().unwrap_or(stem));
        let on_host = |(target, link): &(String, String)| {
            target != link && library.on_host.with_file_name(link).is_symlink()
        };
        let chain = [(name.into(), soname.clone()), (soname, bare)];
        links.extend(chain.into_iter().filter(on_host));
    }
    let placed = |(target, link)| (target, library.folder().join(link));
    links.into_iter().map(placed).collect()
}

pub(super) fn links_hook(links: impl Iterator<Item = Link>, options: &Options) -> Option<Hook> {
    let links = links.map(|(target, path)| format!("{target}::{}", path.display()));
    let arguments = flagged("--link", links.collect());
    (!arguments.is_empty()).then(|| hook("create-symlinks", arguments, options))?
}

fn flagged(flag: &str, values: IndexSet<String>) -> Vec<String> {
    values
        .into_iter()
        .flat_map(|value| [flag.into(), value])
        .collect()
}

fn hook(
    name: &str,
    arguments: impl IntoIterator<Item = String>,
    options: &Options,
) -> Option<Hook> {
    let path = &options.hook_path;
    let command: &[&str] = match path.ends_with("nvidia-ctk") {
        true => &["nvidia-ctk", "hook", name],
        false => &[HOOK_PROGRAM, name],
    };
    options.wants_hook(name).then(|| Hook {
        hook_name: "createContainer".into(),
        path: text(path),
        args: command
            .iter()
            .map(|&word| word.into())
            .chain(arguments)
            .collect(),
        env: vec!["NVIDIA_CTK_DEBUG=false".into()],
        timeout: None,
    })
}

fn mount(item: &Item, restriction: &str) -> Mount {
    Mount::restricted(&item.on_host, &item.in_container, restriction)
}

fn text(path: &Path) -> String {
    path.display().to_string()
}
