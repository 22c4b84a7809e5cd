//! OCI images, built without a daemon.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{EntryType, Header};

use crate::settings;

/// The content of one image layer. Paths may start with a slash.
pub struct Layer(tar::Builder<Vec<u8>>);

impl Default for Layer {
    fn default() -> Self {
        Self(tar::Builder::new(Vec::new()))
    }
}

fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header.set_uid(0);
    header.set_gid(0);
    header
}

impl Layer {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn file(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        self.entry(path, EntryType::Regular, 0o644, content.as_ref())
    }

    pub fn program(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        self.entry(path, EntryType::Regular, 0o755, content.as_ref())
    }

    pub fn folder(self, path: &str) -> Self {
        self.entry(path, EntryType::Directory, 0o755, &[])
    }

    pub fn fifo(self, path: &str) -> Self {
        self.entry(path, EntryType::Fifo, 0o644, &[])
    }

    pub fn symlink(mut self, path: &str, target: &str) -> Self {
        let mut header = header(EntryType::Symlink, 0o777, 0);
        self.0
            .append_link(&mut header, path.trim_start_matches('/'), target)
            .expect("add a link");
        self
    }

    /// Removes what lower layers have at `path`.
    pub fn remove(self, path: &str) -> Self {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        self.file(&format!("{folder}/.wh.{name}"), "")
    }

    /// Adds a folder of the machine, with all in it, at `path`.
    pub fn tree(mut self, path: &str, source: impl AsRef<Path>) -> Self {
        self.0.follow_symlinks(false);
        self.0
            .append_dir_all(format!("./{}", path.trim_start_matches('/')), source)
            .expect("add a folder");
        self
    }

    pub fn entry(mut self, path: &str, kind: EntryType, mode: u32, content: &[u8]) -> Self {
        let mut header = header(kind, mode, content.len());
        self.0
            .append_data(&mut header, path.trim_start_matches('/'), content)
            .expect("add a file");
        self
    }

    fn into_tar(self) -> Vec<u8> {
        self.0.into_inner().expect("finish the archive")
    }
}

struct Blob {
    bytes: Vec<u8>,
    digest: String,
}

impl Blob {
    fn new(bytes: impl Into<Vec<u8>>) -> Self {
        let bytes = bytes.into();
        let hex: String = Sha256::digest(&bytes)
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        Self {
            bytes,
            digest: format!("sha256:{hex}"),
        }
    }

    fn descriptor(&self, kind: &str) -> Value {
        let media_type = format!("application/vnd.oci.image.{kind}");
        json!({"mediaType": media_type, "digest": self.digest, "size": self.bytes.len()})
    }
}

/// An image. Derive one from another: `Image::busybox().named("mine").layer(..)`.
#[derive(Clone)]
pub struct Image {
    name: String,
    layers: Vec<Arc<Blob>>,
    pub(crate) env: Vec<String>,
    entrypoint: Vec<String>,
    command: Vec<String>,
    user: String,
}

impl Image {
    /// An image with nothing in it.
    pub fn scratch(name: &str) -> Self {
        let path = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
        Self {
            name: name.into(),
            layers: Vec::new(),
            env: vec![path.into()],
            entrypoint: Vec::new(),
            command: Vec::new(),
            user: String::new(),
        }
    }

    /// The sandbox image: a static `/pause` alone, as in Kubernetes' own.
    pub fn pause() -> Self {
        static IMAGE: LazyLock<Image> = LazyLock::new(|| {
            let program = std::fs::read(settings::pause()).expect("read the pause program");
            Image::scratch("pause")
                .layer(Layer::new().program("/pause", program))
                .entrypoint(&["/pause"])
                .user("65535:65535")
        });
        IMAGE.clone()
    }

    /// A static busybox, and `probe` (see `tests/fixtures/probe.c`).
    pub fn busybox() -> Self {
        static IMAGE: LazyLock<Image> =
            LazyLock::new(|| Image::scratch("busybox").fixture("busybox"));
        IMAGE.clone()
    }

    /// glibc, `ldconfig`, dash, coreutils, grep and sed from the machine's release. No GPU files.
    pub fn debian() -> Self {
        static IMAGE: LazyLock<Image> =
            LazyLock::new(|| Image::scratch("debian").fixture("debian"));
        IMAGE.clone()
    }

    /// [`Image::debian`] with 500 more libraries in its linker cache.
    pub fn many_libraries() -> Self {
        static IMAGE: LazyLock<Image> =
            LazyLock::new(|| Image::debian().named("libraries").fixture("libraries"));
        IMAGE.clone()
    }

    fn fixture(self, layer: &str) -> Self {
        let file = settings::fixture(&format!("layers/{layer}.tar"));
        self.tar_layer(std::fs::read(file).expect("read a layer"))
    }

    pub fn named(mut self, name: &str) -> Self {
        self.name = name.into();
        self
    }

    pub fn layer(self, layer: Layer) -> Self {
        self.tar_layer(layer.into_tar())
    }

    /// Adds an uncompressed tar archive as a layer.
    pub fn tar_layer(mut self, tar: Vec<u8>) -> Self {
        self.layers.push(Arc::new(Blob::new(tar)));
        self
    }

    /// Bakes in `NAME=value`.
    pub fn env(mut self, variable: &str) -> Self {
        self.env.push(variable.into());
        self
    }

    pub fn entrypoint(mut self, entrypoint: &[&str]) -> Self {
        self.entrypoint = entrypoint.iter().map(ToString::to_string).collect();
        self
    }

    /// Takes `UID:GID`. An empty one means root.
    pub fn user(mut self, user: &str) -> Self {
        self.user = user.into();
        self
    }

    pub fn command(mut self, command: &[&str]) -> Self {
        self.command = command.iter().map(ToString::to_string).collect();
        self
    }

    /// Its name in containerd. The domain is reserved, so it is never pulled.
    pub fn reference(&self) -> String {
        format!("cdi-shim.test/{}:latest", self.name)
    }

    pub(crate) fn id(&self) -> String {
        self.config().digest
    }

    /// The name of the snapshot that it unpacks to.
    pub(crate) fn chain_id(&self) -> String {
        let digests = self.layers.iter().map(|layer| layer.digest.clone());
        let chain = digests.reduce(|below, layer| Blob::new(format!("{below} {layer}")).digest);
        chain.expect("the image has a layer")
    }

    fn config(&self) -> Blob {
        let layers: Vec<_> = self.layers.iter().map(|layer| &layer.digest).collect();
        let config = json!({
            "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
            "os": "linux",
            "config": {"Env": self.env, "Entrypoint": self.entrypoint, "Cmd": self.command, "User": self.user},
            "rootfs": {"type": "layers", "diff_ids": layers},
        });
        Blob::new(config.to_string())
    }

    /// The image as an OCI archive, for `ctr images import`.
    pub fn archive(&self) -> Vec<u8> {
        let config = self.config();
        let layers: Vec<_> = self
            .layers
            .iter()
            .map(|layer| layer.descriptor("layer.v1.tar"))
            .collect();
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "config": config.descriptor("config.v1+json"),
            "layers": layers,
        });
        let manifest = Blob::new(manifest.to_string());
        let mut entry = manifest.descriptor("manifest.v1+json");
        entry["annotations"] = json!({"io.containerd.image.name": self.reference()});

        let mut archive = Layer::new()
            .file("oci-layout", r#"{"imageLayoutVersion": "1.0.0"}"#)
            .file(
                "index.json",
                json!({"schemaVersion": 2, "manifests": [entry]}).to_string(),
            );
        for blob in self
            .layers
            .iter()
            .map(Arc::as_ref)
            .chain([&config, &manifest])
        {
            archive = archive.file(
                &format!("blobs/{}", blob.digest.replace(':', "/")),
                &blob.bytes,
            );
        }
        archive.into_tar()
    }
}
