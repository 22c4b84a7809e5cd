//! The annotations with which containerd's CRI plugin describes a container.

use std::collections::HashMap;
use std::path::Path;

use serde::Deserialize;

use crate::{Error, files};

pub const CONTAINER_TYPE: &str = "io.kubernetes.cri.container-type";
pub const CONTAINER_NAME: &str = "io.kubernetes.cri.container-name";
pub const SANDBOX_ID: &str = "io.kubernetes.cri.sandbox-id";
pub const POD_NAME: &str = "io.kubernetes.cri.sandbox-name";
pub const POD_NAMESPACE: &str = "io.kubernetes.cri.sandbox-namespace";
pub const POD_UID: &str = "io.kubernetes.cri.sandbox-uid";
/// Any client of containerd can put containers in one shim with this.
const GROUP: &str = "io.containerd.runc.v2.group";

/// Outside Kubernetes every field is `None`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cri<'a> {
    /// `sandbox` or `container`.
    pub container_type: Option<&'a str>,
    pub container_name: Option<&'a str>,
    pub sandbox_id: Option<&'a str>,
    pub pod_name: Option<&'a str>,
    pub pod_namespace: Option<&'a str>,
    /// Early releases of containerd 1.6 do not give it.
    pub pod_uid: Option<&'a str>,
}

impl<'a> Cri<'a> {
    pub(super) fn new(annotation: impl Fn(&str) -> Option<&'a str>) -> Self {
        Self {
            container_type: annotation(CONTAINER_TYPE),
            container_name: annotation(CONTAINER_NAME),
            sandbox_id: annotation(SANDBOX_ID),
            pod_name: annotation(POD_NAME),
            pod_namespace: annotation(POD_NAMESPACE),
            pod_uid: annotation(POD_UID),
        }
    }

    /// Whether the CRI plugin created the container or sandbox.
    pub fn is_in_pod(&self) -> bool {
        self.container_type.is_some()
    }

    pub fn is_sandbox(&self) -> bool {
        self.container_type == Some("sandbox")
    }

    /// `namespace/pod/container`.
    pub fn full_name(&self) -> Option<String> {
        Some([self.pod_namespace?, self.pod_name?, self.container_name?].join("/"))
    }
}

/// The key that the containers of one shim share. Only the annotations of `config` are parsed.
pub fn shim_group(config: &Path) -> Result<Option<String>, Error> {
    #[derive(Deserialize)]
    struct Config {
        annotations: Option<HashMap<String, Option<String>>>,
    }
    let bytes = files::read(config).map_err(|error| Error::file("read", config, error))?;
    let parsed: Config =
        serde_json::from_slice(&bytes).map_err(|error| Error::file("parse", config, error))?;
    let mut annotations = parsed.annotations.unwrap_or_default();
    let mut take = |key| annotations.remove(key).flatten();
    Ok(take(GROUP).or_else(|| take(SANDBOX_ID)))
}
