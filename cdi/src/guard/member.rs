//! Which pod a container belongs to, and whether a kubelet created it. The pod's author writes much
//! of the config, so each fact comes from a part that they cannot write or take away.

use std::path::PathBuf;

use crate::files::components;
use crate::oci::OciConfig;
use crate::settings::GuardSettings;

/// A container of a pod.
pub(super) struct Member<'a> {
    pub pod_uid: Option<String>,
    pub name: Option<&'a str>,
    /// False for `crictl` and other direct clients of CRI.
    pub by_kubelet: bool,
    /// The `--root-dir` of its kubelet, with links resolved.
    pub kubelet_root: Option<PathBuf>,
}

impl<'a> Member<'a> {
    /// `None` outside Kubernetes.
    pub fn of(config: &'a OciConfig, settings: &GuardSettings) -> Option<Self> {
        let cri = config.cri();
        let sources = config.mounts().map(|mount| mount.source());
        let mut files = Vec::from_iter(sources.filter_map(PodFile::at));
        let by_cgroup = config.cgroups_path().and_then(uid_in_cgroup);
        // The cgroup comes first: where containerd sets no UID, a pod's annotation can pose as one.
        let pod_uid = (by_cgroup.as_deref().or(cri.pod_uid))
            .or_else(|| unanimous(files.iter().map(|file| file.pod_uid)))
            .map(String::from);
        files.retain(|file| pod_uid.as_deref().is_none_or(|uid| uid == file.pod_uid));
        let by_log = unanimous(files.iter().filter_map(|file| file.container));
        // A kubelet that runs its pods through Docker leaves no annotation, but both other marks.
        if !cri.is_in_pod() && (by_cgroup.is_none() || by_log.is_none()) {
            return None;
        }
        let has_folder = |uid: &str| {
            let folder = settings.kubelet_root().join("pods").join(uid);
            !uid.contains('/') && folder.is_dir()
        };
        let root = unanimous(files.iter().map(|file| &file.root));
        Some(Self {
            by_kubelet: by_cgroup.is_some()
                || !files.is_empty()
                || pod_uid.as_deref().is_some_and(has_folder),
            name: cri.container_name.or(by_log),
            kubelet_root: root.map(|root| ["/"].iter().chain(root).collect()),
            pod_uid,
        })
    }
}

/// Something that the kubelet keeps in `ROOT/pods/UID`, and mounts into a container.
struct PodFile<'a> {
    root: Vec<&'a str>,
    pod_uid: &'a str,
    /// Whose termination log it is. The API server gives every container one.
    container: Option<&'a str>,
}

impl<'a> PodFile<'a> {
    /// The pod's author names what lies further down, so only the first match counts.
    fn at(source: &'a str) -> Option<Self> {
        let path = components(source);
        // Below containerd's folder for image volumes, the image and its subPath spell any path.
        let mut starts = (0..path.len()).take_while(|&at| path[at] != "image-volumes");
        starts.find_map(|at| {
            let (pod_uid, container) = match path[at..] {
                ["pods", uid, "containers", name, _] => (uid, Some(name)),
                ["pods", uid, "etc-hosts"] => (uid, None),
                ["pods", uid, "volumes" | "volume-subpaths", _, _, ..] => (uid, None),
                _ => return None,
            };
            Some(Self {
                root: path[..at].to_vec(),
                pod_uid,
                container,
            })
        })
    }
}

/// Reads `/kubepods/burstable/podUID/ID`, or `kubepods-burstable-podUID.slice:PREFIX:ID`, in which
/// systemd has underscores for the UID's dashes. Either may lie under a `--cgroup-root`.
fn uid_in_cgroup(path: &str) -> Option<String> {
    let (parent, separator) = match path.split_once(".slice:") {
        Some((slice, _)) => (slice, '-'),
        None => (path.rsplit_once('/')?.0, '/'),
    };
    let below = parent.rsplit_once("kubepods")?.1.strip_prefix(separator)?;
    let pod = match below.split_once(separator) {
        Some(("burstable" | "besteffort", pod)) => pod,
        _ => below,
    };
    let uid = pod.strip_prefix("pod")?;
    (!uid.is_empty() && !uid.contains('/')).then(|| uid.replace('_', "-"))
}

/// An author can add a mount that tells another story, and gains nothing by it.
fn unanimous<T: PartialEq>(mut claims: impl Iterator<Item = T>) -> Option<T> {
    let first = claims.next()?;
    claims.all(|claim| claim == first).then_some(first)
}
