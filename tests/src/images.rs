//! Images of each kind that a dynamic loader can tell apart, and libraries to put in them.
//!
//! They are laid out as their namesakes are, but hold the machine's own glibc or musl. Each has a
//! static busybox in `/busybox`, and `/load`, which prints the file that a library name leads to.

use std::env::consts::ARCH;
use std::fs;

use crate::settings::{self, fixture};
use crate::{Image, Layer};

/// The folder and the name by which programs ask for glibc's loader.
const LOADER: (&str, &str) = match cfg!(target_arch = "aarch64") {
    true => ("/lib", "ld-linux-aarch64.so.1"),
    false => ("/lib64", "ld-linux-x86-64.so.2"),
};

/// Debian's folder for this machine's libraries.
pub fn multiarch() -> String {
    format!("/usr/lib/{ARCH}-linux-gnu")
}

/// A file that `tests/setup/hook-fixtures.sh` builds.
pub fn built(name: &str) -> Vec<u8> {
    fs::read(fixture(&format!("hooks/{name}"))).expect("read a fixture")
}

/// A library that glibc and musl can both load.
pub fn library(soname: &str) -> Vec<u8> {
    library_with_note(soname, "")
}

/// A library with this JSON as its CUDA compatibility note.
pub fn library_with_note(soname: &str, note: &str) -> Vec<u8> {
    let mut bytes = built("blank.so");
    for (blank, room, text) in [
        ("SONAME-GOES-HERE", 64, soname),
        ("NOTE-GOES-HERE", 100, note),
    ] {
        let start = bytes
            .windows(blank.len())
            .position(|part| part == blank.as_bytes());
        let place = &mut bytes[start.expect("the library has its blanks")..][..room];
        place.fill(0);
        place[..text.len()].copy_from_slice(text.as_bytes());
    }
    bytes
}

fn from_debian(path: &str) -> Vec<u8> {
    let path = settings::cache()
        .join("base")
        .join(path.trim_start_matches('/'));
    fs::read(&path).unwrap_or_else(|error| panic!("read {path:?}: {error}"))
}

fn from_glibc(name: &str) -> Vec<u8> {
    from_debian(&format!("{}/{name}", multiarch()))
}

fn tools(load: &str) -> Layer {
    let busybox = fs::read("/bin/busybox").expect("read busybox");
    Layer::new()
        .program("/busybox", busybox)
        .program("/load", built(load))
}

/// The tools, with glibc's loader where programs expect it and its libraries in `folder`.
fn glibc(folder: &str) -> Layer {
    let (place, loader) = LOADER;
    tools("load")
        .program(&format!("{place}/{loader}"), from_glibc(loader))
        .file(&format!("{folder}/libc.so.6"), from_glibc("libc.so.6"))
}

/// [`Image::debian`] with the tools.
pub fn debian() -> Image {
    Image::debian()
        .named("debian-with-tools")
        .layer(tools("load"))
}

/// Libraries in `/usr/lib64`, a relative include, an ldconfig and no cache yet.
pub fn rhel() -> Image {
    let merged = Layer::new()
        .program(&format!("/usr/lib64/{}", LOADER.1), from_glibc(LOADER.1))
        .symlink("/lib64", "usr/lib64");
    let layer = glibc("/usr/lib64")
        .program("/usr/sbin/ldconfig", from_debian("/usr/sbin/ldconfig"))
        .file("/etc/redhat-release", "")
        .file("/etc/ld.so.conf", "include ld.so.conf.d/*.conf\n")
        // Debian's ldconfig, unlike Red Hat's, has to be told.
        .file("/etc/ld.so.conf.d/lib64.conf", "/usr/lib64\n");
    Image::scratch("rhel").layer(layer).layer(merged)
}

/// musl, in an image that does not call itself Alpine.
pub fn musl() -> Image {
    let layer = tools("load-musl").program(&format!("/lib/ld-musl-{ARCH}.so.1"), built("ld-musl"));
    Image::scratch("musl").layer(layer.folder("/etc"))
}

/// glibc with neither ldconfig, a cache nor `ld.so.conf`.
pub fn distroless() -> Image {
    Image::scratch("distroless").layer(glibc(&multiarch()).file("/etc/debian_version", "12\n"))
}

pub fn without_etc() -> Image {
    Image::scratch("without-etc").layer(glibc(&multiarch()))
}

/// A CUDA image's forward-compatibility libraries, which suit the driver versions in `drivers`.
pub fn cuda_compat(drivers: &str) -> Layer {
    let note = format!(r#"{{"Format":1,"CUDA Version":"12.9","Driver":[{drivers}],"Device":[1]}}"#);
    Layer::new()
        .file(
            "/usr/local/cuda-12.9/compat/libcuda.so.575.57.08",
            library_with_note("libcuda.so.1", &note),
        )
        .symlink(
            "/usr/local/cuda-12.9/compat/libcuda.so.1",
            "libcuda.so.575.57.08",
        )
        .symlink("/usr/local/cuda", "cuda-12.9")
}
