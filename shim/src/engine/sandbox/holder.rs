//! Decides whether a sandbox is the ordinary one, and prepares all that its holder needs.

use std::ffi::CString;
use std::fs::{self, File};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, bail, ensure};
use cdi::oci::{Runtime, bundle};
use containerd_shim::io::Stdio;
use nix::sched::CloneFlags;
use rustix::process::{Gid, Uid};
use rustix::thread::{CapabilitySet, CapabilitySets};
use serde::Deserialize;

use super::config::{Capabilities, Config, Linux};
use super::confine::{Confinement, Credentials};
use super::{cgroup, filter, pause};
use crate::engine::order::Order;
use crate::sys::Executable;
use crate::task::cgroup::CgroupPath;

/// The runtime mounts these for a pause process, which uses none of them.
const USUAL_MOUNTS: [&str; 7] = [
    "/proc",
    "/dev",
    "/dev/pts",
    "/dev/mqueue",
    "/dev/shm",
    "/sys",
    "/etc/resolv.conf",
];
const IPC_SYSCTLS: [&str; 8] = [
    "msgmax",
    "msgmnb",
    "msgmni",
    "sem",
    "shmall",
    "shmmax",
    "shmmni",
    "shm_rmid_forced",
];
/// The inode that the kernel gives the initial user namespace.
const INITIAL_USER_NAMESPACE: u64 = 0xEFFF_FFFD;

pub struct Holder {
    pub(super) id: String,
    pub(super) namespaces: CloneFlags,
    pub(super) cgroup: CgroupPath,
    pub(super) oom_score_adj: Option<i32>,
    pub(super) confinement: Confinement,
}

impl Holder {
    /// The error says why the runtime has to make this sandbox.
    pub fn new(order: &Order, streams: &Stdio) -> Result<Self> {
        check_order(order, streams)?;
        let config = Config::deserialize(order.config.json()).context("its config is unusual")?;
        check_config(&config)?;
        let Config { process, linux, .. } = &config;
        let (namespaces, network) = namespaces(linux)?;
        let mut sysctls = sysctls(linux, namespaces, network.is_some())?;
        if !config.hostname.is_empty() {
            ensure!(
                namespaces.contains(CloneFlags::CLONE_NEWUTS),
                "it has a hostname but no UTS namespace"
            );
            // The kernel would cut such a name short, where runc refuses it.
            ensure!(
                config.hostname.len() <= 64 && !config.hostname.contains('\n'),
                "its hostname is unusual"
            );
            sysctls.insert(0, sysctl("kernel.hostname", config.hostname)?);
        }
        let (bounding, capabilities) = capabilities(&process.capabilities)?;
        let user = &process.user;
        // To the kernel, the highest id means "leave it as it is", which would be root.
        let mut ids = user.additional_gids.iter().chain([&user.uid, &user.gid]);
        ensure!(
            ids.all(|&id| id != u32::MAX),
            "it has an invalid user or group"
        );
        let confinement = Confinement {
            network,
            sysctls,
            root: CString::new(order.bundle.rootfs().into_os_string().into_vec())?,
            credentials: Credentials {
                uid: Uid::from_raw(user.uid),
                gid: Gid::from_raw(user.gid),
                groups: user
                    .additional_gids
                    .iter()
                    .map(|&id| Gid::from_raw(id))
                    .collect(),
                bounding,
                capabilities,
            },
            filter: filter::compile(linux.seccomp.as_ref())?,
            program: Executable::new(pause::PATH, &process.env)?,
        };
        Ok(Self {
            id: order.id.into(),
            namespaces,
            cgroup: order
                .cgroup()
                .context("its cgroup path is empty or does not fit the driver")?,
            oom_score_adj: process.oom_score_adj,
            confinement,
        })
    }
}

fn check_order(order: &Order, streams: &Stdio) -> Result<()> {
    let Stdio {
        stdin,
        stdout,
        stderr,
        terminal,
    } = streams;
    let has_streams = *terminal || [stdin, stdout, stderr].iter().any(|name| !name.is_empty());
    let user_namespace = fs::metadata("/proc/self/ns/user").map(|namespace| namespace.ino());
    let is_real_root = rustix::process::geteuid().is_root()
        && user_namespace
            .ok()
            .is_none_or(|inode| inode == INITIAL_USER_NAMESPACE);
    ensure!(
        order.runtime != Runtime::Other,
        "the runtime is not a known runc or crun"
    );
    ensure!(order.restore.is_none(), "it comes from a checkpoint");
    ensure!(!has_streams, "it has a terminal or a stream");
    ensure!(!order.options.no_pivot_root, "the handler sets NoPivotRoot");
    ensure!(
        !order.options.no_new_keyring,
        "the handler sets NoNewKeyring"
    );
    ensure!(
        is_real_root,
        "the shim is not root in the initial user namespace"
    );
    Ok(())
}

fn check_config(config: &Config) -> Result<()> {
    let Config {
        process,
        root,
        linux,
        ..
    } = config;
    ensure!(
        process.args == [pause::PATH],
        "its command is {:?}",
        process.args
    );
    ensure!(
        process.cwd == "/",
        "its working directory is {:?}",
        process.cwd
    );
    ensure!(!process.terminal, "it has a terminal");
    ensure!(process.no_new_privileges, "it may gain privileges");
    ensure!(
        root.readonly && root.path == bundle::ROOTFS,
        "its root is writable or not the bundle's"
    );
    for mount in &config.mounts {
        ensure!(
            USUAL_MOUNTS.contains(&mount.destination),
            "it has a mount at {:?}",
            mount.destination
        );
    }
    for key in config.annotations.keys() {
        let is_for_runtime =
            key.starts_with("org.systemd.property.") || key.starts_with("run.oci.");
        ensure!(!is_for_runtime, "it has the annotation {key:?}");
    }
    let resources = &linux.resources;
    ensure!(
        resources.devices.iter().all(|rule| !rule.allow),
        "it may use a device"
    );
    ensure!(
        resources.cpu.shares == cgroup::CPU_SHARES,
        "it has {} CPU shares",
        resources.cpu.shares
    );
    Ok(())
}

/// Those to make, and the network namespace to join.
fn namespaces(linux: &Linux) -> Result<(CloneFlags, Option<File>)> {
    let (mut flags, mut network) = (CloneFlags::empty(), None);
    for namespace in &linux.namespaces {
        match (namespace.kind, namespace.path) {
            ("mount", "") => flags |= CloneFlags::CLONE_NEWNS,
            ("pid", "") => flags |= CloneFlags::CLONE_NEWPID,
            ("ipc", "") => flags |= CloneFlags::CLONE_NEWIPC,
            ("uts", "") => flags |= CloneFlags::CLONE_NEWUTS,
            (kind, "") => bail!("it has a new {kind} namespace"),
            ("network", path) => network = Some(open_network(path)?),
            (kind, path) => bail!("it joins the {kind} namespace {path:?}"),
        }
    }
    let isolated = CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWPID;
    ensure!(
        flags.contains(isolated),
        "it shares the node's PID or mount namespace"
    );
    Ok((flags, network))
}

fn open_network(path: &str) -> Result<File> {
    let file = File::open(path).with_context(|| format!("open its network namespace {path:?}"))?;
    let (theirs, ours) = (file.metadata()?, fs::metadata("/proc/self/ns/net")?);
    ensure!(
        (theirs.dev(), theirs.ino()) != (ours.dev(), ours.ino()),
        "it joins the node's network by path"
    );
    Ok(file)
}

/// Only those that belong to a namespace of the pod's own, as runc demands.
fn sysctls(
    linux: &Linux,
    namespaces: CloneFlags,
    own_network: bool,
) -> Result<Vec<(CString, String)>> {
    let is_the_pods = |name: &str| match name.split_once('.') {
        Some(("net", _)) => own_network,
        Some(("kernel", "domainname")) => namespaces.contains(CloneFlags::CLONE_NEWUTS),
        Some(("kernel", key)) if !IPC_SYSCTLS.contains(&key) => false,
        Some(("fs", key)) if !key.starts_with("mqueue.") => false,
        Some(("kernel" | "fs", _)) => namespaces.contains(CloneFlags::CLONE_NEWIPC),
        _ => false,
    };
    let entry = |(name, value): (&&str, &&str)| {
        ensure!(
            is_the_pods(name) && !name.contains('/'),
            "it sets the sysctl {name:?}"
        );
        sysctl(name, value)
    };
    linux.sysctl.iter().map(entry).collect()
}

fn sysctl(name: &str, value: &str) -> Result<(CString, String)> {
    let file = format!("/proc/sys/{}", name.replace('.', "/"));
    Ok((CString::new(file)?, value.into()))
}

/// The bounding set, and the others.
fn capabilities(names: &Capabilities) -> Result<(CapabilitySet, CapabilitySets)> {
    let set = |names: &[&str]| -> Result<CapabilitySet> {
        let known = |name: &&str| {
            let capability = name.strip_prefix("CAP_").and_then(CapabilitySet::from_name);
            capability.with_context(|| format!("it has the unknown capability {name:?}"))
        };
        names.iter().map(known).collect()
    };
    let sets = CapabilitySets {
        effective: set(&names.effective)?,
        permitted: set(&names.permitted)?,
        inheritable: set(&names.inheritable)?,
    };
    Ok((set(&names.bounding)?, sets))
}
