//! No GPU without an allocation. CUDA images set `NVIDIA_VISIBLE_DEVICES=all`, and any pod can name
//! another's GPU, so on Kubernetes a request is held to what the kubelet recorded for it.

mod allocation;
mod checkpoint;
mod decision;

use std::{fs, io};

use crate::error::{listed, quoted};
use crate::files;
use crate::nvidia::names::is_nvidia;
use crate::nvidia::{Extra, Request, Source};
use crate::oci::OciConfig;
use crate::settings::{GuardMode, Settings};
use crate::spec::name::ALL;
use crate::spec::{DeviceName, Specs};
use allocation::{Allocation, is_in_bundle};
use checkpoint::KubeletRecord;
pub use decision::Decision;

/// Tells a container why it got less than it asked for.
pub const GUARD_VARIABLE: &str = "CDI_SHIM_GUARD";

pub(crate) struct Guard<'a> {
    config: &'a OciConfig,
    settings: &'a Settings,
    standing: Standing,
}

enum Standing {
    /// The request stands, whatever it is.
    Free(Decision),
    Held(Allocation),
    /// The checkpoint cannot be read.
    Unknown(String),
}

pub(crate) struct Ruling {
    pub decision: Decision,
    /// What the container is to get.
    pub granted: Request,
}

/// Whether this node has, or ever had, a GPU device plugin.
pub fn guard_is_armed(settings: &Settings) -> bool {
    settings.guard.armed_marker.exists()
        || with_checkpoint(settings, |it| Ok(shows_gpus(it, settings))).unwrap_or(false)
}

/// Records that the node has a GPU device plugin, since the kubelet forgets one that stays away.
/// Every Kubernetes container calls this, so the guard is armed before the first request.
pub(crate) fn arm(config: &OciConfig, settings: &Settings) -> Result<(), String> {
    let marker = &settings.guard.armed_marker;
    if !config.cri().is_in_pod()
        || settings.guard.mode == GuardMode::Off
        || marker.exists()
        || !guard_is_armed(settings)
    {
        return Ok(());
    }
    let write = || -> io::Result<()> {
        marker.parent().map_or(Ok(()), fs::create_dir_all)?;
        files::write_atomically(marker, b"version = 1\n")
    };
    write().map_err(|error| {
        let marker = marker.display();
        format!("the guard will not outlast its device plugin: cannot write {marker}: {error}")
    })
}

impl<'a> Guard<'a> {
    pub fn consult(config: &'a OciConfig, settings: &'a Settings) -> Self {
        let standing = standing(config, settings).unwrap_or_else(|cause| {
            let path = settings.guard.checkpoint.display();
            Standing::Unknown(format!(
                "cannot read the kubelet's checkpoint {path}: {cause}"
            ))
        });
        Self {
            config,
            settings,
            standing,
        }
    }

    /// The names that the kubelet allocated to this container.
    pub fn allocated(&self) -> &[DeviceName] {
        match &self.standing {
            Standing::Held(allocation) => &allocation.names,
            _ => &[],
        }
    }

    /// `specs` is called only when names alone do not settle the matter.
    pub fn rule<'s>(&self, request: &Request, specs: impl Fn() -> &'s Specs) -> Ruling {
        let mut granted = request.clone();
        let decision = match &self.standing {
            Standing::Free(decision) => decision.clone(),
            Standing::Held(allocation) => self.hold(&mut granted, allocation, specs),
            Standing::Unknown(cause) => self.refuse(cause),
        };
        if self.settings.guard.mode == GuardMode::Audit && decision.restricts() {
            return Ruling {
                decision: Decision::Audited(format!("would be {decision}")),
                granted: request.clone(),
            };
        }
        Ruling { decision, granted }
    }

    /// Cuts the request down to the allocation.
    fn hold<'s>(
        &self,
        request: &mut Request,
        allocation: &Allocation,
        specs: impl Fn() -> &'s Specs,
    ) -> Decision {
        let (config, settings) = (self.config, self.settings);
        let who = self.container();
        let mut changes = Vec::new();
        let mut outside = Vec::new();
        for name in std::mem::take(&mut request.devices) {
            // containerd applies the same annotations itself, before the shim sees them.
            let applied =
                || request.source == Source::Annotations && is_in_bundle(&name, config, specs());
            if allocation.lists(&name) || applied() {
                request.devices.push(name);
            } else if name.name == ALL {
                let allocated = allocation.all_of(&name.kind, settings, &specs);
                let shown = listed(allocated.iter().map(|it| &it.name), 8);
                changes.push(format!("{name} means the allocation [{shown}] of {who}"));
                request.devices.extend(allocated);
            } else if allocation.covers(&name, config, settings, specs()) {
                request.devices.push(name);
            } else {
                outside.push(quoted(&name.to_string()));
            }
        }
        let is_allocated = |extra: &Extra| allocation.extras.contains(extra);
        for extra in request.extras.extract_if(.., |it| !is_allocated(it)) {
            match extra {
                Extra::ImexChannel(_) if !request.devices.is_empty() => {
                    outside.push(extra.to_string());
                }
                _ => changes.push(format!("{extra} is ignored: it is not allocated to {who}")),
            }
        }
        if !outside.is_empty() {
            return self.refuse(&format!(
                "{} is not allocated to {who}, which has [{}]; ask for it as a resource such as \
                 nvidia.com/gpu",
                listed(outside, 8),
                listed(allocation.names.iter().map(|it| &it.name), 8)
            ));
        }
        if request.devices.is_empty() {
            request.extras.clear();
            return Decision::Withheld(format!(
                "no device was added: {} asks for all, but the kubelet allocated none to {who}; \
                 ask for a resource such as nvidia.com/gpu; {}",
                request.source,
                self.remedy()
            ));
        }
        if changes.is_empty() {
            return Decision::Allowed;
        }
        Decision::Narrowed(listed(changes, 8))
    }

    fn refuse(&self, finding: &str) -> Decision {
        Decision::Refused(format!("{finding}; {}", self.remedy()))
    }

    fn remedy(&self) -> String {
        format!(
            "to allow this, add {} to guard.exempt-namespaces or set guard.mode = \"audit\" in {}",
            quoted(self.config.cri().pod_namespace.unwrap_or_default()),
            Settings::PATH
        )
    }

    fn container(&self) -> String {
        let cri = self.config.cri();
        let [namespace, pod, container] = [cri.pod_namespace, cri.pod_name, cri.container_name]
            .map(|name| name.unwrap_or_default().escape_debug());
        format!("container {container} of pod {namespace}/{pod}")
    }
}

fn standing(config: &OciConfig, settings: &Settings) -> Result<Standing, String> {
    let free =
        |decision: fn(String) -> Decision, why: &str| Ok(Standing::Free(decision(why.into())));
    let guard = &settings.guard;
    if guard.mode == GuardMode::Off {
        return free(Decision::Unguarded, "the guard is off");
    }
    if !config.cri().is_in_pod() {
        return free(Decision::Unguarded, "not a Kubernetes container");
    }
    if config.is_privileged() {
        return free(Decision::Exempt, "the container has CAP_SYS_ADMIN");
    }
    if let Some(namespace) = config.cri().pod_namespace
        && guard.exempt_namespaces.iter().any(|it| it == namespace)
    {
        return free(Decision::Exempt, &format!("the pod is in {namespace}"));
    }
    let always = guard.mode == GuardMode::Enforce || guard.armed_marker.exists();
    let unarmed = "this node has never had a GPU device plugin";
    let (Some(pod), Some(container)) = (config.cri().pod_uid, config.cri().container_name) else {
        if !always && !guard_is_armed(settings) {
            return free(Decision::Unguarded, unarmed);
        }
        return free(
            Decision::Audited,
            "containerd gives no pod UID, so the allocation cannot be checked; upgrade containerd",
        );
    };
    with_checkpoint(settings, |checkpoint| {
        if !always && !shows_gpus(checkpoint, settings) {
            return free(Decision::Unguarded, unarmed);
        }
        let mut allocation = Allocation::default();
        for entry in checkpoint.entries() {
            if entry.pod_uid == pod && entry.container_name == container {
                allocation.add(&entry.response()?, settings);
            }
        }
        Ok(Standing::Held(allocation))
    })
}

/// A node without the file has allocated nothing.
fn with_checkpoint<T>(
    settings: &Settings,
    read: impl FnOnce(&KubeletRecord) -> Result<T, String>,
) -> Result<T, String> {
    match files::read_if_present(&settings.guard.checkpoint).map_err(|it| it.to_string())? {
        Some(bytes) => read(&KubeletRecord::parse(&files::text(&bytes))?),
        None => read(&KubeletRecord::default()),
    }
}

fn shows_gpus(checkpoint: &KubeletRecord, settings: &Settings) -> bool {
    let mut responses = checkpoint.entries().iter().flat_map(|it| it.response());
    checkpoint.resources().any(is_nvidia)
        || responses.any(|response| {
            let mut allocation = Allocation::default();
            allocation.add(&response, settings);
            allocation.has_gpu(settings)
        })
}
