//! The containers that containerd knows, in every namespace.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cdi::OciConfig;
use containerd_client::services::v1 as api;
use containerd_client::services::v1::containers_client::ContainersClient;
use containerd_client::services::v1::namespaces_client::NamespacesClient;
use containerd_client::with_namespace;
use tonic::{Request, Response};

use super::containerd::Containerd;
use crate::config::SHIM_NAME;

pub struct Container {
    pub id: String,
    /// Present while it has a task.
    pub bundle: Option<PathBuf>,
    /// As containerd made it, before any runtime edited it.
    pub config: OciConfig,
    namespace: String,
    in_pod: bool,
    created: (i64, i32),
}

impl Containerd {
    /// Sorted by name and then by age, without the pods' sandboxes.
    pub fn containers(&self) -> Result<Vec<Container>> {
        let (daemon, bundles) = (self.connect()?, self.bundles());
        let mut namespaces = NamespacesClient::new(daemon.channel.clone());
        let mut containers = ContainersClient::new(daemon.channel.clone());
        let namespaces = daemon.call(namespaces.list(api::ListNamespacesRequest::default()));
        let mut found = Vec::new();
        for api::Namespace { name, .. } in namespaces.context("cannot list namespaces")?.namespaces
        {
            // A stream, since a full node's configs exceed the size of one reply.
            let listed = daemon.call(async {
                let request = with_namespace!(api::ListContainersRequest::default(), name);
                let mut stream = containers.list_stream(request).await?.into_inner();
                while let Some(message) = stream.message().await? {
                    found.extend(
                        message
                            .container
                            .and_then(|it| Container::new(it, &name, &bundles)),
                    );
                }
                Ok(Response::new(()))
            });
            listed.with_context(|| format!("cannot list the containers in {name:?}"))?;
        }
        found.sort_by_cached_key(|it| (it.name(), it.created));
        Ok(found)
    }
}

impl Container {
    fn new(stored: api::Container, namespace: &str, bundles: &Path) -> Option<Self> {
        let kind = stored.labels.get("io.cri-containerd.kind");
        if kind.is_some_and(|it| it == "sandbox") {
            return None;
        }
        let created = stored.created_at.unwrap_or_default();
        Some(Self {
            bundle: Some(bundles.join(namespace).join(&stored.id)).filter(|it| it.exists()),
            config: OciConfig::parse(&stored.spec?.value).ok()?,
            in_pod: kind.is_some(),
            id: stored.id,
            namespace: namespace.into(),
            created: (created.seconds, created.nanos),
        })
    }

    pub fn is_in_pod(&self) -> bool {
        self.in_pod
    }

    /// `namespace/pod/container` in Kubernetes, and otherwise containerd's `namespace/id`.
    pub fn name(&self) -> String {
        (self.config.cri().full_name()).unwrap_or_else(|| format!("{}/{}", self.namespace, self.id))
    }
}

/// Whether containerd needs our binary to look after this bundle.
pub fn uses_our_shim(bundle: &Path) -> bool {
    cdi::oci::bundle::shims_of(bundle).any(|it| it.ends_with(SHIM_NAME))
}
