//! Node agents need every GPU and are allocated none. They are known by a host folder that they
//! hold, which takes a `hostPath` volume: Pod Security's baseline level forbids those.

use std::fs;
use std::path::{Path, PathBuf};

use super::member::Member;
use crate::oci::OciConfig;
use crate::settings::GuardSettings;

/// Device plugins register in the first, and monitors ask the second who has which GPU.
const KUBELET_FOLDERS: [&str; 2] = ["device-plugins", "pod-resources"];
const KUBELET_SOCKET: &str = "kubelet.sock";
const FEATURE_DISCOVERY: &str = "/etc/kubernetes/node-feature-discovery";

/// The host path that makes this container a node agent.
///
/// Whole paths are compared, since a volume's name, a subPath or a claim can spell any ending.
pub(super) fn held_folder<'a>(
    config: &'a OciConfig,
    member: &Member,
    settings: &GuardSettings,
) -> Option<&'a str> {
    // `device-plugins` stays in the usual place under any `--root-dir`, and `pod-resources` moves.
    let usual = Path::new(GuardSettings::USUAL_KUBELET_ROOT);
    let roots = [usual, settings.kubelet_root()].into_iter();
    let roots = roots.chain(member.kubelet_root.as_deref());
    let folders = roots.flat_map(|root| KUBELET_FOLDERS.map(|name| root.join(name)));
    let places = folders
        .map(|folder| (folder, KUBELET_SOCKET))
        .chain([(FEATURE_DISCOVERY.into(), "features.d")]);
    let mut marks: Vec<PathBuf> = places
        .flat_map(|(folder, content)| [folder.join(content), folder])
        .collect();
    // containerd resolves the links in a mount's source.
    let resolved = Vec::from_iter(marks.iter().flat_map(fs::canonicalize));
    marks.extend(resolved);
    let binds = config.mounts().filter(|mount| mount.is_bind());
    let mut sources = binds.map(|mount| mount.source());
    sources.find(|source| marks.iter().any(|mark| mark == Path::new(source)))
}
